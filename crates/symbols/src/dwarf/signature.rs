//! A function's parameters and result.

use gimli::{AttributeValue as Value, DebugInfo, DwTag, LittleEndian, Operation, UnitOffset};
use rootward_elf::{Location, Parameter, Signature, ValueKind};

use super::image::Place;
use super::unit::Unit;
use super::{Dwarf, Slice};

/// The most references that are followed from one entry. They can form a loop.
const CHAIN_LIMIT: usize = 16;
const MOST_PARAMETERS: usize = 32;
/// Parameters come before a function's other children, so only this many entries are read.
const MOST_CHILDREN: usize = 256;

/// What matters here of one entry.
#[derive(Default)]
struct Entry {
    place: Option<Place>,
    /// `None` if it has no such attribute.
    location: Option<Location>,
    tag: Option<DwTag>,
    name: Option<Place>,
    kind: Option<Place>,
    origin: Option<Place>,
    specification: Option<Place>,
    size: Option<u64>,
    encoding: Option<gimli::DwAte>,
    /// Go lists results as parameters of this sort.
    is_result: bool,
    is_altered: bool,
    parameters: Vec<Entry>,
}

/// Reads single entries, and keeps the bytes of the last unit.
struct Reader<'a> {
    dwarf: &'a Dwarf,
    /// The function's first instruction.
    address: u64,
    unit: Option<((u16, usize), Vec<u8>)>,
}

impl Dwarf {
    /// Of the function whose own code is at `address`.
    pub fn signature(&mut self, address: u64) -> Option<Signature> {
        let (tables, _) = &*self.code_unit(self.unit_at.get(address)?);
        let scopes = &tables.scopes;
        let scope = |index: u32| scopes.scopes[index as usize];
        let innermost = scopes.innermost.get(address).map(scope);
        let outermost = std::iter::successors(innermost, |it| it.caller.map(scope)).last()?;
        let mut reader = Reader {
            dwarf: self,
            address,
            unit: None,
        };
        let (parameters, result, is_altered) = reader.function(outermost.function?)?;
        let named = |(name, kind, location): (Option<Place>, _, _)| Parameter {
            name: name.and_then(|at| self.string(at)).unwrap_or_default(),
            kind,
            location,
        };
        Some(Signature {
            parameters: parameters.into_iter().map(named).collect(),
            result,
            is_altered,
        })
    }
}

type Parameters = Vec<(Option<Place>, ValueKind, Location)>;

impl Reader<'_> {
    /// An inlinable function's parameters are listed whole only in its abstract entry.
    fn function(&mut self, place: Place) -> Option<(Parameters, Option<ValueKind>, bool)> {
        let concrete = self.entry(place)?;
        let origin = concrete.origin.and_then(|at| self.entry(at));
        let main = origin.as_ref().unwrap_or(&concrete);
        let declared = main.specification.and_then(|at| self.entry(at));
        let results = (concrete.parameters.iter().chain(&main.parameters)).find(|it| it.is_result);
        let result = [Some(main), declared.as_ref(), results];
        let result = result.into_iter().flatten().find_map(|it| it.kind);
        let inputs = main.parameters.iter().filter(|it| !it.is_result);
        let inputs = inputs.map(|it| {
            let mut own = concrete.parameters.iter();
            let own = own.find(|own| own.origin.or(own.place) == it.place);
            let location = own.and_then(|own| own.location).unwrap_or(Location::Gone);
            (
                it.name,
                self.kind(it.kind).unwrap_or(ValueKind::Compound),
                location,
            )
        });
        let inputs = inputs.collect();
        Some((
            inputs,
            self.kind(result),
            concrete.is_altered || main.is_altered,
        ))
    }

    fn kind(&mut self, mut place: Option<Place>) -> Option<ValueKind> {
        for _ in 0..CHAIN_LIMIT {
            let entry = self.entry(place?)?;
            let size = entry.size.unwrap_or(0);
            return Some(match (entry.tag?, entry.encoding) {
                (gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type, _)
                | (gimli::DW_TAG_rvalue_reference_type, _) => ValueKind::Pointer,
                (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_float)) if size <= 8 => {
                    ValueKind::Float
                }
                (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_complex_float)) => ValueKind::Compound,
                (gimli::DW_TAG_base_type, encoding) => {
                    let signed = [gimli::DW_ATE_signed, gimli::DW_ATE_signed_char];
                    ValueKind::integer(size, encoding.is_some_and(|it| signed.contains(&it)))
                }
                (gimli::DW_TAG_enumeration_type, _) if entry.kind.is_none() => {
                    ValueKind::integer(size, true)
                }
                (gimli::DW_TAG_typedef | gimli::DW_TAG_enumeration_type, _)
                | (gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type, _)
                | (gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type, _) => {
                    place = entry.kind;
                    continue;
                }
                // An assembler describes its functions so.
                (gimli::DW_TAG_unspecified_type, _) => return None,
                _ => ValueKind::Compound,
            });
        }
        None
    }

    fn entry(&mut self, place: Place) -> Option<Entry> {
        let image = &self.dwarf.images[usize::from(place.image)];
        let index = image.unit_at(place.offset.into())?;
        let span = &image.units[index];
        let (start, size) = (span.bytes.start, span.bytes.end - span.bytes.start);
        if self
            .unit
            .as_ref()
            .is_none_or(|it| it.0 != (place.image, index))
        {
            let bytes = image.sections.info.read(start, size).ok()?;
            self.unit = Some(((place.image, index), bytes.into_owned()));
        }
        let bytes = &self.unit.as_ref()?.1;
        let header = DebugInfo::new(bytes, LittleEndian).units().next().ok()??;
        let table = image.abbreviations(span.abbreviations).ok()?;
        let mut unit =
            Unit::new(&self.dwarf.images, place.image, start, header, &table, None).ok()?;
        let within = UnitOffset((u64::from(place.offset) - start) as usize);
        unit.entries = unit.header.entries_raw(&table, Some(within)).ok()?;
        let mut entry = read_entry(&mut unit, self.address)?;
        let children = if entry.tag == Some(gimli::DW_TAG_subprogram) {
            MOST_CHILDREN
        } else {
            0
        };
        for _ in 0..children {
            let depth = unit.entries.next_depth();
            if depth < 1 || entry.parameters.len() == MOST_PARAMETERS {
                break;
            }
            let child = read_entry(&mut unit, self.address)?;
            if depth == 1 && child.tag == Some(gimli::DW_TAG_formal_parameter) {
                entry.parameters.push(child);
            }
        }
        Some(entry)
    }
}

fn read_entry(unit: &mut Unit<'_>, address: u64) -> Option<Entry> {
    let place = unit.place(unit.entries.next_offset().0);
    let Some(abbreviation) = unit.entries.read_abbreviation().ok()? else {
        return Some(Entry::default());
    };
    unit.image
        .spend(abbreviation.attributes().len() as u64)
        .ok()?;
    let mut entry = Entry {
        place,
        tag: Some(abbreviation.tag()),
        ..Entry::default()
    };
    for &spec in abbreviation.attributes() {
        let attribute = unit.entries.read_attribute(spec).ok()?;
        match (attribute.name(), attribute.value()) {
            (gimli::DW_AT_name, value) => entry.name = unit.string(value),
            (gimli::DW_AT_type, value) => entry.kind = unit.reference(value),
            (gimli::DW_AT_abstract_origin, value) => entry.origin = unit.reference(value),
            (gimli::DW_AT_specification, value) => entry.specification = unit.reference(value),
            (gimli::DW_AT_location, value) if entry.tag == Some(gimli::DW_TAG_formal_parameter) => {
                entry.location = Some(location(unit, value, address));
            }
            (gimli::DW_AT_byte_size, value) => entry.size = value.udata_value(),
            (_, Value::Encoding(encoding)) => entry.encoding = Some(encoding),
            (gimli::DW_AT_variable_parameter, Value::Flag(flag)) => entry.is_result = flag,
            (_, Value::CallingConvention(gimli::DW_CC_nocall)) => entry.is_altered = true,
            _ => {}
        }
    }
    Some(entry)
}

fn location<'a>(unit: &Unit<'a>, value: Value<Slice<'a>>, address: u64) -> Location {
    let mut steps = match unit.location_at(value, address) {
        Ok(Some(expression)) => expression.operations(unit.header.encoding()),
        Ok(None) => return Location::Gone,
        Err(_) => return Location::Unstated,
    };
    match (steps.next(), steps.next()) {
        (Ok(Some(Operation::Register { register })), Ok(None | Some(Operation::Piece { .. }))) => {
            Location::Register(register.0)
        }
        // It comes on the stack, or the prologue has yet to put it there.
        (Ok(Some(Operation::FrameOffset { .. } | Operation::RegisterOffset { .. })), Ok(None))
        | (Ok(Some(Operation::CallFrameCFA)), Ok(None)) => Location::Unstated,
        _ => Location::Gone,
    }
}
