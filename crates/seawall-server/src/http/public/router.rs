//! Matches a request path to a route, and extracts the key.
//!
//! Routes are stored in `matchit` radix trees, so the cost of a match does not grow with the
//! number of caches. This module adds two behaviors to `matchit`:
//!
//! - Literal text matches after percent-decoding. Patterns are stored in one canonical encoding,
//!   and a path that does not match as sent is converted to that encoding and matched again.
//! - A placeholder may have any prefix and suffix. `matchit` rejects some combinations, and does
//!   not backtrack after a suffix, so patterns omit suffixes. Routes with equal suffixes, such as
//!   `.json`, share a tree, and the suffixes are compared after the match.

use std::borrow::Cow;

use matchit::Params;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use seawall::Parts;

use crate::template::{Route, Segment};

/// The canonical encoding escapes these bytes and all non-ASCII bytes, in upper-case hex.
const CANONICAL_ENCODE_SET: &AsciiSet = &CONTROLS.add(b'%').add(b'/').add(b'{').add(b'}');

pub struct Router<T> {
    entries: Vec<RouteEntry<T>>,
    groups: Vec<RouteGroup>,
}

/// Routes that have the same suffixes in the same segments. If the tree's match for a path
/// fails the suffix comparison, no other route of the group matches that path.
struct RouteGroup {
    /// Each non-empty suffix with the index of its segment.
    suffixes: Vec<(usize, Vec<u8>)>,
    /// Maps a pattern to an index in `Router::entries`.
    tree: matchit::Router<usize>,
}

struct RouteEntry<T> {
    /// In path order.
    placeholders: Vec<Placeholder>,
    target: T,
}

struct Placeholder {
    /// The index of the key part that the placeholder captures.
    part_index: usize,
    suffix: Vec<u8>,
}

impl<T> Default for Router<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), groups: Vec::new() }
    }
}

impl<T> Router<T> {
    /// Adds `route`. `part_names` lists the route's placeholders in the order of the key's parts.
    /// `route` must not overlap an earlier route, which the configuration ensures.
    pub fn insert(&mut self, route: &Route, part_names: &[String], target: T) {
        let mut pattern_segments = Vec::new();
        let mut placeholders = Vec::new();
        let mut suffixes = Vec::new();
        for (segment_index, segment) in route.segments().iter().enumerate() {
            match segment {
                Segment::Literal(literal) => pattern_segments.push(encode_canonical(literal)),
                Segment::Placeholder { name, prefix, suffix } => {
                    let part_index = part_names.iter().position(|part_name| part_name == name);
                    let part_index = part_index.expect("every placeholder is a part of the key");
                    pattern_segments.push(format!("{}{{{part_index}}}", encode_canonical(prefix)));
                    placeholders.push(Placeholder { part_index, suffix: suffix.clone() });
                    if !suffix.is_empty() {
                        suffixes.push((segment_index, suffix.clone()));
                    }
                }
            }
        }
        let pattern = pattern_segments.join("/");
        let entry_index = self.entries.len();
        self.entries.push(RouteEntry { placeholders, target });
        // `matchit` rejects some patterns that do not overlap, such as `/{a}/x` after `/v{a}/y`.
        // Such a pattern goes into another tree.
        for group in self.groups.iter_mut().filter(|group| group.suffixes == suffixes) {
            if group.tree.insert(&pattern, entry_index).is_ok() {
                return;
            }
        }
        let mut tree = matchit::Router::new();
        tree.insert(pattern, entry_index).expect("an empty tree accepts any valid pattern");
        self.groups.push(RouteGroup { suffixes, tree });
    }

    /// Returns the target of the route that matches `path`, and the percent-decoded key.
    pub fn match_path<'a>(&self, path: &'a str) -> Option<(&T, Cow<'a, [u8]>)> {
        // Routes do not overlap, so a match of the path as sent is the only possible match.
        self.match_encoded_path(path).or_else(|| {
            let canonical_path = canonicalize_path(path)?;
            let (target, key) = self.match_encoded_path(&canonical_path)?;
            Some((target, Cow::Owned(key.into_owned())))
        })
    }

    fn match_encoded_path<'a>(&self, path: &'a str) -> Option<(&T, Cow<'a, [u8]>)> {
        self.groups.iter().find_map(|group| {
            let matchit::Match { value: &entry_index, params } = group.tree.at(path).ok()?;
            let entry = &self.entries[entry_index];
            Some((&entry.target, entry.extract_key(&params)?))
        })
    }
}

impl<T> RouteEntry<T> {
    /// A single key is borrowed from the path, unless the key is percent-encoded.
    fn extract_key<'a>(&self, params: &Params<'_, 'a>) -> Option<Cow<'a, [u8]>> {
        let mut captures = params.iter().map(|(_, capture)| capture);
        if let [placeholder] = &self.placeholders[..] {
            return placeholder.extract_part(captures.next()?);
        }
        let mut parts = vec![Vec::new(); self.placeholders.len()];
        for (placeholder, capture) in self.placeholders.iter().zip(captures) {
            parts[placeholder.part_index] = placeholder.extract_part(capture)?.into_owned();
        }
        Some(Cow::Owned(match parts.into_iter().map(String::from_utf8).collect() {
            Ok(parts) => Parts(parts).to_string().into(),
            // Return the part that is not UTF-8 as the key, which the service then rejects.
            Err(error) => error.into_bytes(),
        }))
    }
}

impl Placeholder {
    /// Decodes `capture` and removes the suffix. `None` if the suffix differs or nothing remains.
    fn extract_part<'a>(&self, capture: &'a str) -> Option<Cow<'a, [u8]>> {
        let decoded = Cow::from(percent_decode_str(capture));
        let length = decoded.strip_suffix(&self.suffix[..]).filter(|part| !part.is_empty())?.len();
        Some(match decoded {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[..length]),
            Cow::Owned(mut bytes) => {
                bytes.truncate(length);
                Cow::Owned(bytes)
            }
        })
    }
}

fn encode_canonical(decoded: &[u8]) -> String {
    percent_encode(decoded, CANONICAL_ENCODE_SET).to_string()
}

/// Returns `None` if `path` has no escape and no byte that needs an escape.
fn canonicalize_path(path: &str) -> Option<String> {
    if path.bytes().all(|byte| byte.is_ascii_graphic() && !b"%{}".contains(&byte)) {
        return None;
    }
    let segments: Vec<_> = path
        .split('/')
        .map(|segment| encode_canonical(&Cow::from(percent_decode_str(segment))))
        .collect();
    Some(segments.join("/"))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    /// The target of each route is its index in `routes`.
    fn build_router(routes: &[Route]) -> Router<usize> {
        let mut router = Router::default();
        for (index, route) in routes.iter().enumerate() {
            let mut part_names: Vec<_> = route.placeholder_names().map(String::from).collect();
            part_names.sort();
            router.insert(route, &part_names, index);
        }
        router
    }

    fn match_key(route: &str, path: &str) -> Option<String> {
        let router = build_router(&[Route::parse(route).unwrap()]);
        router.match_path(path).map(|(_, key)| String::from_utf8(key.into()).unwrap())
    }

    #[test]
    fn key_is_one_segment_decoded_once() {
        assert_eq!(match_key("/p/{id}", "/p/a%2Fb+%2520").unwrap(), "a/b+%20");
        assert_eq!(match_key("/p/{id}", "/%70/a%2fb+%2520%").unwrap(), "a/b+%20%");
        for path in ["/p/", "/p", "/p/a/b", "/p/a/", "//p/a", "/q/a", "/p%2Fa", "*", ""] {
            assert_eq!(match_key("/p/{id}", path), None, "{path}");
        }
    }

    #[test]
    fn literal_text_matches_in_any_percent_encoding() {
        for (route, path) in [
            ("/product/{id}", "/pr%6fduct/7"),
            ("/pr%6Fduct/{id}", "/product/7"),
            ("/é/v{id}.json/all", "/%c3%A9/v7.json/all"),
            ("/é/v{id}.json/all", "/é/%767%2Ejson/%61ll"),
            ("/a%2Fb/{id}", "/a%2fb/7"),
            ("/a b/{id}", "/a%20b/7"),
            ("/100%/{id}", "/100%25/7"),
            ("/100%25/{id}", "/100%/7"),
            ("/%7Ba%7D/{id}", "/{a}/7"),
        ] {
            assert_eq!(match_key(route, path).as_deref(), Some("7"), "{route} {path}");
        }
        assert_eq!(match_key("/a%2Fb/{id}", "/a/b/7"), None);
        assert_eq!(match_key("/a%2Fb/{id}", "/a%252Fb/7"), None);
        assert_eq!(match_key("/%7Ba%7D/{id}", "/b/7"), None);
    }

    #[test]
    fn composite_key_has_its_parts_in_schema_order() {
        assert_eq!(match_key("/{b}.x/by/v{a}", "/1:2.x/by/v3").unwrap(), "3:1%3A2");
    }

    #[test]
    fn routes_without_suffixes_share_one_tree_and_borrow_the_key() {
        let routes: Vec<_> =
            (0..1000).map(|index| Route::parse(&format!("/c{index}/{{id}}")).unwrap()).collect();
        let router = build_router(&routes);
        assert_eq!(router.groups.len(), 1);
        assert_matches!(router.match_path("/c999/7"), Some((999, Cow::Borrowed(b"7"))));
    }

    #[test]
    fn random_route_sets_match_like_a_linear_scan() {
        const ROUTE_SEGMENTS: &[&str] =
            &["", "v", "v1", "1.j", "é", "{x}", "v{x}", "v1{x}", "{x}.j", "v{x}.j", "{x}j", "é{x}"];
        const PATH_SEGMENTS: &[&str] =
            &["", "v", "v1", "1", "1.j", "v.j", "v1.j", "%761", "1%2Ej", "%c3%a9", "é1", "v%2F"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_path = |segments: &[&str]| -> String {
            (0..rng.usize(1..=3))
                .map(|index| {
                    let segment = rng.choice(segments).unwrap();
                    format!("/{}", segment.replace("{x}", &format!("{{x{index}}}")))
                })
                .collect()
        };
        let mut match_count = 0;
        for _ in 0..300 {
            let mut routes: Vec<Route> = Vec::new();
            for _ in 0..40 {
                if let Ok(route) = Route::parse(&generate_path(ROUTE_SEGMENTS))
                    && !routes.iter().any(|other| other.overlaps(&route))
                {
                    routes.push(route);
                }
            }
            let router = build_router(&routes);
            for _ in 0..200 {
                let path = generate_path(PATH_SEGMENTS);
                let decoded: Vec<Vec<u8>> =
                    path.split('/').map(|segment| percent_decode_str(segment).collect()).collect();
                let expected = routes.iter().position(|route| {
                    let mut pairs = route.segments().iter().zip(&decoded);
                    route.segments().len() == decoded.len()
                        && pairs.all(|(segment, bytes)| segment.matches(bytes))
                });
                assert_eq!(router.match_path(&path).map(|(&index, _)| index), expected, "{path}");
                match_count += usize::from(expected.is_some());
            }
        }
        assert!(match_count > 10_000, "only {match_count} paths matched a route");
    }
}
