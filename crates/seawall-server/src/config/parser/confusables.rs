//! Detects characters that look like ASCII syntax but are not.

/// Returns a hint if `text` has characters that typically come from a paste or an input method.
/// The error of a TOML or SQL parser does not identify such characters.
pub fn find_confusable_hint(text: &str) -> Option<&'static str> {
    if text.starts_with("```") {
        return Some("remove the Markdown code fence");
    }
    text.chars().find_map(|character| match character {
        '“' | '”' | '‘' | '’' => Some("replace the curly quotes with ASCII quotes"),
        '！'..='～' | '【' | '】' | '。' => {
            Some("replace the full-width characters with ASCII")
        }
        _ if character.is_whitespace() && !character.is_ascii() => {
            Some("replace the no-break or other non-ASCII space with an ASCII space")
        }
        _ => None,
    })
}
