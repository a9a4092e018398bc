//! The two implementations that the drill compares.

#[derive(Clone, Copy)]
pub enum Variant {
    CacheAside,
    Seawall,
}

impl Variant {
    pub fn name(self) -> &'static str {
        match self {
            Self::CacheAside => "cache-aside",
            Self::Seawall => "Seawall",
        }
    }
}
