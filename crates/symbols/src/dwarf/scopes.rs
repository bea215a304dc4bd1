//! One pass over a unit's entries, keeping only functions and what qualifies their names.

use std::ops::Range;

use gimli::AttributeValue as Value;

use super::Error;
use super::image::Place;
use super::unit::{Extent, Unit};
use crate::range_map::RangeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Namespace,
    Type,
    Function,
}

/// An entry that has a name, or that is part of one.
#[derive(Clone, Copy)]
pub(super) struct Declaration {
    pub at: u32,
    pub kind: Kind,
    /// The offset of the entry that it is declared in, or 0.
    pub parent: u32,
    pub name: Option<Place>,
    pub linkage_name: Option<Place>,
    /// The target of its `DW_AT_abstract_origin` or `DW_AT_specification`.
    pub origin: Option<Place>,
}

/// The code of a function, or of one inlined call.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub function: Option<Place>,
    /// The scope that this one is inlined in.
    pub caller: Option<u32>,
    pub call_file: u32,
    pub call_line: u32,
}

#[derive(Default)]
pub(super) struct Scopes {
    /// Sorted by offset.
    declarations: Vec<Declaration>,
    pub scopes: Vec<Scope>,
    /// The innermost scope at each address.
    pub innermost: RangeMap<u32>,
}

/// An entry whose children are being read.
#[derive(Clone, Copy, Default)]
struct Open {
    depth: isize,
    declaration: u32,
    scope: Option<u32>,
    /// Whether it is needed only if a function is declared in it.
    droppable: bool,
}

impl Scopes {
    /// `is_code` tells real code from what the linker discarded, whose entries stay behind.
    pub fn read(
        unit: &mut Unit<'_>,
        is_code: &impl Fn(&Range<u64>) -> bool,
    ) -> Result<Self, Error> {
        let mut declarations = Vec::<Declaration>::new();
        let (mut scopes, mut ranges) = (Vec::new(), Vec::new());
        let mut open = Vec::<Open>::new();
        while !unit.entries.is_empty() {
            let (depth, within) = (unit.entries.next_depth(), unit.entries.next_offset().0);
            let Some(abbreviation) = unit.entries.read_abbreviation()? else {
                continue;
            };
            unit.image.spend(abbreviation.attributes().len() as u64)?;
            while let Some(closed) = open.pop_if(|entry| entry.depth >= depth) {
                declarations.pop_if(|last| closed.droppable && last.at == closed.declaration);
            }
            let kind = match abbreviation.tag() {
                gimli::DW_TAG_subprogram => Some(Kind::Function),
                gimli::DW_TAG_inlined_subroutine => None,
                gimli::DW_TAG_namespace => Some(Kind::Namespace),
                gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_enumeration_type => Some(Kind::Type),
                _ => {
                    unit.entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };

            let (mut name, mut linkage_name, mut origin) = (None, None, None);
            let (mut call_file, mut call_line, mut is_forward) = (u32::MAX, 0, false);
            let mut extent = Extent::default();
            for &spec in abbreviation.attributes() {
                let attribute = unit.entries.read_attribute(spec)?;
                match attribute.name() {
                    gimli::DW_AT_name => name = unit.string(attribute.raw_value()),
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        linkage_name = unit.string(attribute.raw_value());
                    }
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        origin = unit.reference(attribute.raw_value());
                    }
                    gimli::DW_AT_call_file => {
                        if let Value::FileIndex(index) = attribute.value() {
                            call_file = index as u32;
                        }
                    }
                    gimli::DW_AT_call_line => {
                        call_line = attribute.udata_value().unwrap_or(0) as u32
                    }
                    gimli::DW_AT_declaration => is_forward = true,
                    _ => extent.note(&attribute),
                }
            }

            let place = unit.place(within).ok_or(Error::OutOfBounds)?;
            let outer = open.last().copied().unwrap_or_default();
            let mut entry = Open {
                depth,
                declaration: outer.declaration,
                ..Open::default()
            };
            if let Some(kind) = kind {
                declarations.push(Declaration {
                    at: place.offset,
                    kind,
                    parent: outer.declaration,
                    name,
                    linkage_name,
                    origin,
                });
                entry.declaration = place.offset;
                entry.droppable = kind != Kind::Function && !is_forward;
            }
            let is_function = kind == Some(Kind::Function);
            if is_function || kind.is_none() && outer.scope.is_some() {
                let (index, before) = (scopes.len() as u32, ranges.len());
                unit.ranges(&extent, |range| {
                    ranges.extend(is_code(&range).then_some((range, index)));
                })?;
                // Keep an inlined call even without ranges: calls inlined into it may have some.
                if ranges.len() > before || !is_function {
                    entry.scope = Some(index);
                    scopes.push(Scope {
                        function: if is_function { Some(place) } else { origin },
                        caller: outer.scope.filter(|_| !is_function),
                        call_file,
                        call_line,
                    });
                }
            }
            open.push(entry);
        }
        declarations.shrink_to_fit();
        scopes.shrink_to_fit();
        Ok(Self {
            declarations,
            scopes,
            innermost: RangeMap::new(&ranges),
        })
    }

    pub fn declaration(&self, at: u32) -> Option<Declaration> {
        let index = self.declarations.binary_search_by_key(&at, |d| d.at);
        Some(self.declarations[index.ok()?])
    }
}
