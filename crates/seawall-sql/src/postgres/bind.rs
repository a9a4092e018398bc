//! Converts keys to parameters in text format. The server infers each parameter's type from its
//! column and parses the text as that type, so the query can use an index on any column type.

use bytes::BytesMut;
use seawall::BoxError;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use uuid::Uuid;

use crate::key::{KeyType, parse_uuid};
use crate::template::Argument;

/// Text, or NULL, which matches no row.
#[derive(Debug)]
pub(super) struct TextParameter(Option<String>);

impl TextParameter {
    pub const NULL: Self = Self(None);

    /// One parameter that is invalid for its type fails the whole statement. For the common types,
    /// an invalid `key` becomes NULL here, which avoids bisecting the batch.
    pub fn new(key: &str, key_type: Option<KeyType>, parameter_type: &Type) -> Self {
        let bind_if = |is_valid: bool| is_valid.then(|| key.into());
        let format_bytea = |bytes: &[u8]| format!("\\x{}", hex::encode(bytes));
        Self(match *parameter_type {
            Type::INT2 => bind_if(key.parse::<i16>().is_ok()),
            Type::INT4 => bind_if(key.parse::<i32>().is_ok()),
            Type::INT8 => bind_if(key.parse::<i64>().is_ok()),
            Type::UUID => Uuid::try_parse(key).ok().map(|uuid| uuid.to_string()),
            // A value from a change feed is already in the server's hex format.
            Type::BYTEA if key_type.is_none() && key.starts_with("\\x") => Some(key.into()),
            Type::BYTEA => Some(match parse_uuid(key, key_type) {
                Some(uuid) => format_bytea(uuid.as_bytes()),
                None => format_bytea(key.as_bytes()),
            }),
            _ => bind_if(!key.contains('\0')),
        })
    }
}

/// Converts the arguments of a composite key. Returns `None` if an argument is invalid for its
/// type, because a NULL key part could still match rows.
pub(super) fn convert_arguments(
    arguments: Vec<Argument>,
    parameter_types: &[Type],
) -> Option<Vec<TextParameter>> {
    let convert_argument = |(argument, parameter_type)| {
        let text = match argument {
            Argument::Null => return Some(TextParameter::NULL),
            Argument::Integer(number) => number.to_string(),
            Argument::Unsigned(number) => number.to_string(),
            Argument::UuidBytes(uuid) => uuid.to_string(),
            Argument::Text(text) => text,
        };
        let parameter = TextParameter::new(&text, None, parameter_type);
        parameter.0.is_some().then_some(parameter)
    };
    arguments.into_iter().zip(parameter_types).map(convert_argument).collect()
}

impl ToSql for TextParameter {
    fn to_sql(&self, _: &Type, buffer: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        buffer.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
