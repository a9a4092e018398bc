//! Cache keys and their text form, which identifies them in Redis.

mod composite;
mod rule;
mod sampler;
mod source;
mod template;

use std::fmt::Write;
use std::hash::Hash;

pub use composite::Parts;
pub use rule::KeyRule;
pub(crate) use sampler::{FrequencySummary, SampleCountdown};
pub use source::Keys;
pub use template::Template;
use uuid::Uuid;

/// The key type of a cache: an integer, a `String`, a [`Uuid`], or a tuple of two to four keys.
/// Implement this trait to use your own id type.
pub trait Key: Clone + Eq + Hash + Send + Sync + 'static {
    /// Appends the key's text form to `text`.
    fn write(&self, text: &mut String);

    /// Parses the output of [`Key::write`].
    fn parse(text: &str) -> Option<Self>;
}

macro_rules! impl_key_with_display {
    ($($key:ty)*) => {$(
        impl Key for $key {
            fn write(&self, text: &mut String) {
                write!(text, "{self}").expect("writing to a String cannot fail");
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

impl_key_with_display!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize String Uuid);

impl Key for Parts {
    fn write(&self, text: &mut String) {
        text.push_str(&self.to_string());
    }

    fn parse(text: &str) -> Option<Self> {
        Some(Self::of(text))
    }
}

fn format_key(key: &impl Key) -> String {
    let mut text = String::new();
    key.write(&mut text);
    text
}

macro_rules! impl_key_for_tuple {
    ($($part:ident $index:tt),*) => {
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, text: &mut String) {
                Parts(vec![$(format_key(&self.$index)),*]).write(text);
            }

            fn parse(text: &str) -> Option<Self> {
                let mut parts = Parts::of(text).0.into_iter();
                let key = ($($part::parse(&parts.next()?)?,)*);
                parts.next().is_none().then_some(key)
            }
        }
    };
}

impl_key_for_tuple!(A 0, B 1);
impl_key_for_tuple!(A 0, B 1, C 2);
impl_key_for_tuple!(A 0, B 1, C 2, D 3);

#[test]
fn tuples_round_trip() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut generate_text = || -> String {
        let alphabet = [':', '%', '3', 'A', '2', '5', '键', ' '];
        (0..random.usize(..6)).filter_map(|_| random.choice(alphabet)).collect()
    };
    for number in -2000..2000 {
        let key = (generate_text(), number, generate_text());
        assert_eq!(Key::parse(&format_key(&key)), Some(key));
    }
}
