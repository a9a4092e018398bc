//! A cache's `route`, such as `/api/product/{id}`, which locates the key in a request path.

use percent_encoding::percent_decode_str;
use seawall::Template;

const INVALID_PLACEHOLDER: &str =
    "must have one placeholder for the key, as in /api/product/{id}, or one for each part";

/// A path is split into segments before it is percent-decoded, so a key may contain `%2F`.
#[derive(Clone, PartialEq)]
pub struct Route {
    /// The first segment is the empty literal before the leading `/`.
    segments: Vec<Segment>,
}

/// One path segment of a route. All bytes are percent-decoded.
#[derive(Clone, PartialEq)]
pub enum Segment {
    Literal(Vec<u8>),
    /// Matches a non-empty key part between `prefix` and `suffix`.
    Placeholder {
        name: String,
        prefix: Vec<u8>,
        suffix: Vec<u8>,
    },
}

impl Route {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if !text.starts_with('/') {
            return Err("must start with /");
        }
        if text.contains(['?', '#']) {
            return Err("must be only a path, with no ? or #");
        }
        let mut route = Self { segments: Vec::new() };
        for segment_text in text.split('/') {
            let segment = Segment::parse(segment_text)?;
            if let Segment::Placeholder { name, .. } = &segment
                && route.placeholder_names().any(|existing_name| existing_name == name)
            {
                return Err("has two placeholders with the same name; rename one");
            }
            route.segments.push(segment);
        }
        if route.placeholder_names().next().is_none() {
            return Err(INVALID_PLACEHOLDER);
        }
        Ok(route)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The names are in path order, which may differ from the order of the key's parts.
    pub fn placeholder_names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::Placeholder { name, .. } => Some(name.as_str()),
        })
    }

    /// Whether some path matches both routes.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.segments.len() == other.segments.len()
            && self.segments.iter().zip(&other.segments).all(|(left, right)| left.overlaps(right))
    }
}

impl Segment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let template = Template::new(text);
        if template.has_unmatched_brace() {
            return Err(INVALID_PLACEHOLDER);
        }
        let decode = |text: &str| percent_decode_str(text).collect();
        match (template.texts(), template.names()) {
            ([literal], []) => Ok(Self::Literal(decode(literal))),
            ([prefix, suffix], [name]) => Ok(Self::Placeholder {
                name: name.clone(),
                prefix: decode(prefix),
                suffix: decode(suffix),
            }),
            _ => Err("must have a / between any two placeholders"),
        }
    }

    /// Whether the percent-decoded path segment `decoded` matches this segment.
    pub fn matches(&self, decoded: &[u8]) -> bool {
        match self {
            Self::Literal(literal) => literal == decoded,
            Self::Placeholder { prefix, suffix, .. } => {
                decoded.len() > prefix.len() + suffix.len()
                    && decoded.starts_with(prefix)
                    && decoded.ends_with(suffix)
            }
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(literal), segment) | (segment, Self::Literal(literal)) => {
                segment.matches(literal)
            }
            (
                Self::Placeholder { prefix, suffix, .. },
                Self::Placeholder { prefix: other_prefix, suffix: other_suffix, .. },
            ) => {
                (prefix.starts_with(other_prefix) || other_prefix.starts_with(prefix))
                    && (suffix.ends_with(other_suffix) || other_suffix.ends_with(suffix))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_need_unique_names_and_separate_segments() {
        for route in
            ["/p", "/p/:id", "/{a}/{a}", "/{a}-{b}", "/{}", "/}{", "/{a/b}", "p/{id}", "/p?id={id}"]
        {
            assert!(Route::parse(route).is_err(), "{route}");
        }
    }

    #[test]
    fn routes_overlap_if_one_path_matches_both() {
        for (left, right, expected) in [
            ("/p/{id}", "/p/{sku}", true),
            ("/p/{id}/all", "/p/top/{id}", true),
            ("/p/{id}", "/p/{id}.json", true),
            ("/p/{id}", "/%70/{id}", true),
            ("/p/{id}.xml", "/p/{id}.json", false),
            ("/p/{id}", "/p/{id}/reviews", false),
            ("/p/{id}", "/q/{id}", false),
        ] {
            let left = Route::parse(left).unwrap();
            let right = Route::parse(right).unwrap();
            assert_eq!([left.overlaps(&right), right.overlaps(&left)], [expected; 2]);
        }
    }
}
