//! Decodes values in PostgreSQL's binary format.

use std::fmt::Write;

use postgres_protocol::types as wire;
use seawall::BoxError;
use tokio_postgres::Column;
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::{FromSql, Kind, Type};
use uuid::Uuid;

use super::datetime::{
    decode_date, decode_interval, decode_time, decode_time_with_zone, decode_timestamp,
};
use crate::error::Error;
use crate::value::{Row, Value};

type DecodeFn = for<'a> fn(&'a [u8]) -> Option<Value<'a>>;

/// PostgreSQL's limit on the dimensions of an array.
const MAX_ARRAY_DIMENSIONS: usize = 6;

/// Decodes the values of one type.
pub(super) enum Decoder {
    Scalar(DecodeFn),
    Array(Box<Self>),
}

/// Returns one decoder per column. Fails if a column's type has no JSON representation.
pub(super) fn build_decoders(columns: &[Column]) -> Result<Vec<Decoder>, Error> {
    let build_decoder = |column: &Column| {
        Decoder::from_type(column.type_()).ok_or_else(|| unsupported_type_error(column))
    };
    columns.iter().map(build_decoder).collect()
}

fn unsupported_type_error(column: &Column) -> Error {
    let name = column.name();
    let column_type = column.type_();
    let cast = match (column_type, column_type.kind()) {
        (&Type::MONEY, _) => format!("{name}::numeric"),
        (&Type::RECORD, _) | (_, Kind::Composite(_) | Kind::Array(_)) => {
            format!("to_jsonb({name})")
        }
        _ => format!("{name}::text"),
    };
    let message = format!(
        "has column `{name}` of type {}, which has no JSON representation; select {cast}",
        column_type.name()
    );
    Error::config("query", message)
}

impl Decoder {
    fn from_type(column_type: &Type) -> Option<Self> {
        let decode_text: DecodeFn = |raw| Some(Value::Text(raw.into()));
        Some(Self::Scalar(match *column_type {
            Type::BOOL => |raw| wire::bool_from_sql(raw).ok().map(Value::Boolean),
            Type::INT2 => |raw| Some(Value::Integer(wire::int2_from_sql(raw).ok()?.into())),
            Type::INT4 => |raw| Some(Value::Integer(wire::int4_from_sql(raw).ok()?.into())),
            Type::INT8 => |raw| Some(Value::Integer(wire::int8_from_sql(raw).ok()?.into())),
            Type::OID => |raw| Some(Value::Integer(wire::oid_from_sql(raw).ok()?.into())),
            Type::FLOAT4 => |raw| wire::float4_from_sql(raw).ok().map(Value::Float32),
            Type::FLOAT8 => |raw| wire::float8_from_sql(raw).ok().map(Value::Float64),
            Type::NUMERIC => decode_numeric,
            Type::TEXT | Type::VARCHAR | Type::NAME | Type::XML => decode_text,
            Type::BPCHAR => |raw| Some(Value::PaddedText(raw)),
            Type::BYTEA => |raw| Some(Value::Bytes(raw)),
            Type::JSON => |raw| Some(Value::Json(raw)),
            // The first byte is the format version.
            Type::JSONB => |raw| raw.strip_prefix(&[1]).map(Value::Json),
            Type::UUID => |raw| Some(Value::from_text(Uuid::from_slice(raw).ok()?.to_string())),
            Type::BIT | Type::VARBIT => decode_bits,
            Type::INET => |raw| decode_inet(raw, false),
            Type::CIDR => |raw| decode_inet(raw, true),
            Type::DATE => |raw| decode_date(raw).map(Value::from_text),
            Type::TIME => |raw| decode_time(raw).map(Value::from_text),
            Type::TIMETZ => |raw| decode_time_with_zone(raw).map(Value::from_text),
            Type::TIMESTAMP => |raw| decode_timestamp(raw, "").map(Value::from_text),
            Type::TIMESTAMPTZ => |raw| decode_timestamp(raw, "Z").map(Value::from_text),
            Type::INTERVAL => |raw| decode_interval(raw).map(Value::from_text),
            _ => match column_type.kind() {
                Kind::Enum(_) => decode_text,
                Kind::Simple if column_type.name() == "citext" => decode_text,
                Kind::Domain(base_type) => return Self::from_type(base_type),
                Kind::Array(element_type) => {
                    return Some(Self::Array(Self::from_type(element_type)?.into()));
                }
                _ => return None,
            },
        }))
    }

    /// `raw` is `None` for NULL. Returns `None` if `raw` is malformed.
    fn decode<'a>(&self, raw: Option<&'a [u8]>) -> Option<Value<'a>> {
        let Some(raw) = raw else { return Some(Value::Null) };
        let element_decoder = match self {
            Self::Scalar(decode) => return decode(raw),
            Self::Array(element_decoder) => element_decoder,
        };
        let array = wire::array_from_sql(raw).ok()?;
        let lengths: Vec<_> =
            array.dimensions().map(|dimension| Ok(dimension.len)).collect().ok()?;
        if lengths.len() > MAX_ARRAY_DIMENSIONS || lengths.iter().any(|&length| length < 1) {
            return None;
        }
        let mut elements = array.values();
        build_nested_array(&lengths, &mut || element_decoder.decode(elements.next().ok()??))
    }
}

/// Builds an array with the dimensions in `lengths` from elements in row-major order.
fn build_nested_array<'a>(
    lengths: &[i32],
    next_element: &mut dyn FnMut() -> Option<Value<'a>>,
) -> Option<Value<'a>> {
    let (&length, inner_lengths) = lengths.split_first().unwrap_or((&0, &[]));
    let elements = (0..length).map(|_| {
        if inner_lengths.is_empty() {
            next_element()
        } else {
            build_nested_array(inner_lengths, next_element)
        }
    });
    elements.collect::<Option<_>>().map(Value::Array)
}

/// The format is a sequence of 16-bit words: the digit count, the first digit's exponent (weight),
/// the sign, the scale, and then the digits in base 10,000.
fn decode_numeric(raw: &[u8]) -> Option<Value<'_>> {
    let words: Vec<_> = raw.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    let (&[_, weight, sign, scale], digits) = words.split_first_chunk()?;
    let mut text = String::from(match sign {
        0x0000 => "",
        0x4000 => "-",
        0xC000 => return Some(Value::Float64(f64::NAN)),
        0xD000 => return Some(Value::Float64(f64::INFINITY)),
        0xF000 => return Some(Value::Float64(f64::NEG_INFINITY)),
        _ => return None,
    });
    let weight = i32::from(weight.cast_signed());
    let get_digit = |exponent: i32| {
        let index = usize::try_from(weight - exponent).ok();
        index.and_then(|index| digits.get(index)).copied().unwrap_or(0)
    };
    let max_exponent = (1..=weight).rev().find(|&exponent| get_digit(exponent) > 0).unwrap_or(0);
    write!(text, "{}", get_digit(max_exponent)).ok()?;
    for exponent in (0..max_exponent).rev() {
        write!(text, "{:04}", get_digit(exponent)).ok()?;
    }
    if scale > 0 {
        text.push('.');
        let final_length = text.len() + usize::from(scale);
        for position in 1..=i32::from(scale.div_ceil(4)) {
            write!(text, "{:04}", get_digit(-position)).ok()?;
        }
        text.truncate(final_length);
    }
    Some(Value::Decimal(text))
}

fn decode_bits(raw: &[u8]) -> Option<Value<'_>> {
    let bits = wire::varbit_from_sql(raw).ok()?;
    let text: String = bits.bytes().iter().map(|byte| format!("{byte:08b}")).collect();
    text.get(..bits.len()).map(Value::from_text)
}

/// An `inet` value that is a single host omits its prefix length. A `cidr` value never does.
fn decode_inet(raw: &[u8], is_cidr: bool) -> Option<Value<'_>> {
    let inet = wire::inet_from_sql(raw).ok()?;
    let address = inet.addr();
    let prefix_length = inet.netmask();
    let address_bits = if address.is_ipv4() { 32 } else { 128 };
    Some(Value::from_text(if !is_cidr && prefix_length == address_bits {
        address.to_string()
    } else {
        format!("{address}/{prefix_length}")
    }))
}

pub(super) struct PostgresRow<'a> {
    row: tokio_postgres::Row,
    decoders: &'a [Decoder],
}

impl<'a> PostgresRow<'a> {
    pub fn new(row: tokio_postgres::Row, decoders: &'a [Decoder]) -> Self {
        Self { row, decoders }
    }
}

impl Row for PostgresRow<'_> {
    fn get_value(&self, index: usize) -> Option<Value<'_>> {
        let raw = self.row.try_get::<_, Option<RawValue>>(index).ok()?;
        self.decoders[index].decode(raw.map(|raw| raw.0))
    }
}

/// The undecoded bytes of a value of any type.
struct RawValue<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawValue<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    /// The supported built-in types. JSON is excluded, because the server validates it.
    fn list_supported_types() -> Vec<(Type, Decoder)> {
        let types: Vec<_> = (0..4000)
            .filter_map(Type::from_oid)
            .filter(|column_type| !column_type.name().contains("json"))
            .filter_map(|column_type| {
                Some((column_type.clone(), Decoder::from_type(&column_type)?))
            })
            .collect();
        assert!(types.len() >= 50, "only {} types are supported", types.len());
        types
    }

    /// Returns a well-formed value of `column_type`.
    fn build_valid_value(column_type: &Type) -> Vec<u8> {
        if let Kind::Array(element_type) = column_type.kind() {
            let element = build_valid_value(element_type);
            // The dimension count, flags, element type, length, lower bound and element size.
            let header = [1, 0, element_type.oid(), 1, 1, element.len() as u32];
            return header.into_iter().flat_map(u32::to_be_bytes).chain(element).collect();
        }
        match *column_type {
            Type::BOOL => vec![1],
            Type::INT2 => vec![1; 2],
            Type::INT4 | Type::OID | Type::FLOAT4 | Type::DATE => vec![1; 4],
            Type::TIMETZ => vec![1; 12],
            Type::UUID | Type::INTERVAL => vec![1; 16],
            Type::NUMERIC => vec![0, 2, 0, 0, 0x40, 0, 0, 2, 0, 19, 0x23, 0x28],
            Type::BIT | Type::VARBIT => vec![0, 0, 0, 3, 0xa0],
            Type::INET | Type::CIDR => vec![2, 24, 0, 4, 10, 0, 0, 0],
            _ => vec![1; 8],
        }
    }

    /// Returns whether `raw` was accepted. Panics if an accepted value is not valid JSON.
    fn try_decode_to_json(decoder: &Decoder, raw: &[u8]) -> bool {
        let mut json = Vec::new();
        let result = decoder.decode(Some(raw)).and_then(|value| value.write_json(&mut json));
        if result.is_some() {
            serde_json::from_slice::<IgnoredAny>(&json).unwrap();
        }
        result.is_some()
    }

    fn choose_byte(rng: &mut fastrand::Rng) -> u8 {
        rng.choice([0, 0, 0, 0, 0, 1, 2, 0x7f, 0x80, 0xff]).unwrap()
    }

    #[test]
    fn random_bytes_are_rejected_or_decoded_to_valid_json() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted_count = 0;
        for (_, decoder) in list_supported_types() {
            for _ in 0..300 {
                let length = rng.choice([1, 2, 4, 8, 12, 16, 20, 28]).unwrap();
                let raw: Vec<_> = (0..length).map(|_| choose_byte(&mut rng)).collect();
                accepted_count += usize::from(try_decode_to_json(&decoder, &raw));
            }
        }
        assert!(accepted_count > 1000, "only {accepted_count} values were accepted");
    }

    /// Random bytes are rarely a valid array or address, so this test starts from valid values.
    #[test]
    fn every_type_decodes_valid_and_mutated_values_to_valid_json() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (column_type, decoder) in list_supported_types() {
            let valid = build_valid_value(&column_type);
            assert!(try_decode_to_json(&decoder, &valid), "{column_type}");
            let mut accepted_count = 0;
            for _ in 0..300 {
                let mut raw = valid.clone();
                raw[rng.usize(..valid.len())] = choose_byte(&mut rng);
                accepted_count += usize::from(raw != valid && try_decode_to_json(&decoder, &raw));
            }
            assert!(accepted_count >= 20, "{column_type}: {accepted_count} mutations accepted");
        }
    }
}
