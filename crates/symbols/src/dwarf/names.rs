//! A function's name, from the chain of entries that describe it.

use super::Dwarf;
use super::image::Place;
use super::scopes::{Declaration, Kind};
use crate::Frame;
use crate::demangle::{demangle, shorten};

/// The most entries that are followed for one name. References can form a loop.
const CHAIN_LIMIT: usize = 64;

impl Dwarf {
    /// A frame without a source position. Its name is empty if the function has none.
    pub(super) fn function(&mut self, place: Place) -> Frame {
        if let Some(frame) = self.functions.get(&place) {
            return frame.clone();
        }
        let frame = self.read_function(place).unwrap_or_default();
        self.functions.insert(place, frame.clone());
        frame
    }

    /// Compilers give no linkage name to C functions, nor to some lambdas and local C++ functions.
    /// Those are qualified by the entries around them.
    fn read_function(&mut self, mut place: Place) -> Option<Frame> {
        let mut steps = 0..CHAIN_LIMIT;
        let mut parts = Vec::<String>::new();
        let mut system_name = None;
        while let Some((image, declaration)) = self.complete_declaration(place, &mut steps) {
            let linkage_name = declaration.linkage_name.and_then(|at| self.string(at));
            let demangled = linkage_name.as_deref().and_then(demangle);
            let is_qualified = demangled.is_some();
            let name = demangled.or_else(|| self.string(declaration.name?));
            if parts.is_empty() {
                system_name = Some(linkage_name.or_else(|| name.clone())?);
            }
            let is_lambda = parts
                .last()
                .is_some_and(|inner| inner.starts_with("operator()"));
            parts.push(match (name, declaration.kind) {
                (Some(name), _) => name,
                (None, _) if parts.is_empty() => system_name.clone()?,
                (None, Kind::Namespace) => "(anonymous namespace)".into(),
                (None, Kind::Type) if is_lambda => "{lambda}".into(),
                (None, _) => "{unnamed}".into(),
            });
            if is_qualified || declaration.parent == 0 {
                break;
            }
            (place.image, place.offset) = (image, declaration.parent);
        }
        parts.reverse();
        let mut name = parts.join("::");
        shorten(&mut name);
        Some(Frame {
            name,
            system_name: system_name?,
            ..Frame::default()
        })
    }

    /// Merges an entry with those that its `DW_AT_abstract_origin` or
    /// `DW_AT_specification` leads to. The last is the declaration in the source, so
    /// its image and parent are the ones returned.
    fn complete_declaration(
        &mut self,
        place: Place,
        steps: &mut impl Iterator,
    ) -> Option<(u16, Declaration)> {
        steps.next()?;
        let (mut image, mut merged) = (place.image, self.declaration(place)?);
        while let Some(place) = merged.origin
            && steps.next().is_some()
            && let Some(origin) = self.declaration(place)
        {
            image = place.image;
            merged = Declaration {
                name: merged.name.or(origin.name),
                linkage_name: merged.linkage_name.or(origin.linkage_name),
                ..origin
            };
        }
        Some((image, merged))
    }

    fn declaration(&mut self, place: Place) -> Option<Declaration> {
        let index = self.images[usize::from(place.image)].unit_at(place.offset.into())?;
        self.unit(place.image, index)
            .scopes
            .declaration(place.offset)
    }
}
