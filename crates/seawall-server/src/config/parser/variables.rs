//! Substitution of `${NAME}` in strings.
//!
//! Substitution runs after TOML parsing, so quotes and line breaks in a variable are not syntax.

use std::env::VarError;

/// Returns the value of the variable with the given name.
pub type VariableLookup<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

/// Replaces each `${NAME}` with the variable's value, and each `$${` with `${`. Substitution is
/// not recursive.
pub fn substitute_variables(text: &str, variables: VariableLookup) -> Result<String, String> {
    let mut output = String::new();
    let mut remaining = text;
    while let Some((before, after)) = remaining.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            output.extend([before, "${"]);
            remaining = after;
            continue;
        }
        let (name, after_reference) = after
            .split_once('}')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or("has a ${ that does not start a ${NAME}; for a literal ${, write $${")?;
        let value = variables(name).map_err(|error| match error {
            VarError::NotPresent => format!("needs the environment variable {name}; set it"),
            VarError::NotUnicode(_) => format!("needs the environment variable {name} in UTF-8"),
        })?;
        output.extend([before, &value]);
        remaining = after_reference;
    }
    Ok(output + remaining)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn substitute_with_reference(text: &str) -> Result<String, String> {
        substitute_variables(text, &|name| Ok(format!("<${{{name}}}>")))
    }

    #[test]
    fn variables_are_substituted_once_and_other_dollar_signs_are_preserved() {
        let output = substitute_with_reference("$a ${A}${B_2} $${C} $.d$").unwrap();
        assert_eq!(output, "$a <${A}><${B_2}> ${C} $.d$");
    }

    #[test]
    fn error_for_a_malformed_reference_does_not_quote_the_text() {
        for text in ["${hunter2", "${}", "${A:-hunter2}"] {
            assert!(!substitute_with_reference(text).unwrap_err().contains("hunter2"));
        }
    }
}
