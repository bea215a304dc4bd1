//! A unit's first entry, and the meaning that it gives to the attributes of the others.

use std::ops::Range;

use gimli::{
    Abbreviations, Attribute, AttributeValue as Value, DebugAddr, DebugAddrBase, DebugLocListsBase,
    DebugRngListsBase, DebugStrOffsets, DebugStrOffsetsBase, DwarfFileType, EntriesRaw, Expression,
    LocationLists, RangeLists, RangeListsOffset, UnitHeader, UnitType,
};

use super::image::{Image, MAIN, Place, SHARED, SectionId};
use super::{Error, Slice, slice};

/// What a unit's first entry says. A split unit inherits it from its skeleton.
#[derive(Clone, Copy, Default)]
pub(super) struct Root {
    pub line_program: Option<u64>,
    pub name: Option<Place>,
    pub directory: Option<Place>,
    pub split_id: Option<u64>,
    pub split_path: Option<Place>,
    low_pc: u64,
    addr_base: usize,
    /// In DWARF 4, where the split unit's lists start in the skeleton's `.debug_ranges`.
    split_ranges_base: usize,
}

/// The attributes that say where an entry's code is.
#[derive(Default)]
pub(super) struct Extent<'a> {
    low: Option<Value<Slice<'a>>>,
    high: Option<Value<Slice<'a>>>,
    list: Option<Value<Slice<'a>>>,
}

impl<'a> Extent<'a> {
    pub fn note(&mut self, attribute: &Attribute<Slice<'a>>) {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low = Some(attribute.value()),
            gimli::DW_AT_high_pc => self.high = Some(attribute.value()),
            gimli::DW_AT_ranges => self.list = Some(attribute.value()),
            _ => {}
        }
    }
}

/// A unit whose bytes are in memory.
pub(super) struct Unit<'a> {
    pub image: &'a Image,
    pub image_id: u16,
    /// Where it starts in its section.
    pub start: u64,
    pub header: UnitHeader<Slice<'a>>,
    pub root: Root,
    pub extent: Extent<'a>,
    /// The entries after the first.
    pub entries: EntriesRaw<'a, Slice<'a>>,
    /// The main image, whose `.debug_addr` and `.debug_ranges` also serve split units.
    main: &'a Image,
    str_offsets_base: DebugStrOffsetsBase,
    rnglists_base: DebugRngListsBase,
    loclists_base: DebugLocListsBase,
}

impl<'a> Unit<'a> {
    pub fn new(
        images: &'a [Image],
        image_id: u16,
        start: u64,
        header: UnitHeader<Slice<'a>>,
        abbreviations: &'a Abbreviations,
        skeleton: Option<&Root>,
    ) -> Result<Self, Error> {
        let file = match image_id > SHARED {
            true => DwarfFileType::Dwo,
            false => DwarfFileType::Main,
        };
        let encoding = header.encoding();
        let mut unit = Self {
            image: &images[usize::from(image_id)],
            image_id,
            start,
            entries: header.entries_raw(abbreviations, None)?,
            header,
            root: Root::default(),
            extent: Extent::default(),
            main: &images[usize::from(MAIN)],
            str_offsets_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, file),
            loclists_base: DebugLocListsBase::default_for_encoding_and_file(encoding, file),
            rnglists_base: DebugRngListsBase::default_for_encoding_and_file(encoding, file),
        };
        unit.read_root()?;
        if let Some(skeleton) = skeleton {
            let split_id = unit.root.split_id;
            unit.root = Root {
                split_id,
                ..*skeleton
            };
        }
        Ok(unit)
    }

    fn read_root(&mut self) -> Result<(), Error> {
        if let UnitType::Skeleton(id) | UnitType::SplitCompilation(id) = self.header.type_() {
            self.root.split_id = Some(id.0);
        }
        let Some(abbreviation) = self.entries.read_abbreviation()? else {
            return Ok(());
        };
        self.image.spend(abbreviation.attributes().len() as u64)?;
        let (mut name, mut directory, mut split_path) = (None, None, None);
        for &spec in abbreviation.attributes() {
            let attribute = self.entries.read_attribute(spec)?;
            self.extent.note(&attribute);
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_name, value) => name = Some(value),
                (gimli::DW_AT_comp_dir, value) => directory = Some(value),
                (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, v) => split_path = Some(v),
                (gimli::DW_AT_GNU_ranges_base, Value::DebugRngListsBase(base)) => {
                    self.root.split_ranges_base = base.0;
                }
                (_, Value::DebugRngListsBase(base)) => self.rnglists_base = base,
                (_, Value::DebugLocListsBase(base)) => self.loclists_base = base,
                (_, Value::DebugStrOffsetsBase(base)) => self.str_offsets_base = base,
                (_, Value::DebugAddrBase(base)) => self.root.addr_base = base.0,
                (_, Value::DebugLineRef(at)) => self.root.line_program = Some(at.0 as u64),
                (_, Value::DwoId(id)) => self.root.split_id = Some(id.0),
                _ => {}
            }
        }
        // These may be indexes into tables, whose base attributes can come later in the entry.
        self.root.name = name.and_then(|value| self.string(value));
        self.root.directory = directory.and_then(|value| self.string(value));
        self.root.split_path = split_path.and_then(|value| self.string(value));
        self.root.low_pc = (self.extent.low.and_then(|low| self.address(low))).unwrap_or(0);
        Ok(())
    }

    pub fn place(&self, within: usize) -> Option<Place> {
        let offset = self.start.checked_add(within as u64)?;
        Place::new(self.image_id, SectionId::Info, offset)
    }

    /// Where the string that an attribute holds is.
    pub fn string(&self, value: Value<Slice<'_>>) -> Option<Place> {
        let (image, section, offset) = match value {
            Value::String(text) => {
                let first = self.header.root_offset();
                let entries = self.header.range_from(first..).ok()?;
                return self.place(first.0 + text.offset_from(entries));
            }
            Value::DebugStrRef(at) => (self.image_id, SectionId::Str, at.0),
            Value::DebugStrRefSup(at) => (SHARED, SectionId::Str, at.0),
            Value::DebugLineStrRef(at) => (self.image_id, SectionId::LineStr, at.0),
            Value::DebugStrOffsetsIndex(index) if is_sane(index.0) => {
                let table =
                    DebugStrOffsets::from(slice(self.image.sections.str_offsets.whole().ok()?));
                let at = table.get_str_offset(self.header.format(), self.str_offsets_base, index);
                (self.image_id, SectionId::Str, at.ok()?.0)
            }
            _ => return None,
        };
        Place::new(image, section, offset as u64)
    }

    /// Where the entry that an attribute refers to is.
    pub fn reference(&self, value: Value<Slice<'_>>) -> Option<Place> {
        match value {
            Value::UnitRef(at) => self.place(at.0),
            Value::DebugInfoRef(at) => Place::new(self.image_id, SectionId::Info, at.0 as u64),
            Value::DebugInfoRefSup(at) => Place::new(SHARED, SectionId::Info, at.0 as u64),
            _ => None,
        }
    }

    fn address(&self, value: Value<Slice<'_>>) -> Option<u64> {
        match value {
            Value::Addr(address) => Some(address),
            Value::DebugAddrIndex(index) if is_sane(index.0) => {
                let table = DebugAddr::from(slice(self.main.sections.addr.whole().ok()?));
                let base = DebugAddrBase(self.root.addr_base);
                (table.get_address(self.header.address_size(), base, index)).ok()
            }
            _ => None,
        }
    }

    /// The expression that a location attribute has for `address`, if it has one.
    pub fn location_at(
        &self,
        value: Value<Slice<'a>>,
        address: u64,
    ) -> Result<Option<Expression<Slice<'a>>>, Error> {
        if let Value::Exprloc(expression) = value {
            return Ok(Some(expression));
        }
        let (encoding, sections) = (self.header.encoding(), &self.image.sections);
        let lists = LocationLists::new(
            slice(sections.loc.whole()?).into(),
            slice(sections.loclists.whole()?).into(),
        );
        let offset = match value {
            // A split unit's lists need its skeleton.
            _ if self.image_id > SHARED => return Err(Error::OutOfBounds),
            Value::LocationListsRef(at) => at,
            Value::DebugLocListsIndex(index) if is_sane(index.0) => {
                lists.get_offset(encoding, self.loclists_base, index)?
            }
            _ => return Err(Error::OutOfBounds),
        };
        let addresses = DebugAddr::from(slice(self.main.sections.addr.whole()?));
        let base = DebugAddrBase(self.root.addr_base);
        let mut entries = lists.locations(offset, encoding, self.root.low_pc, &addresses, base)?;
        while let Some(raw) = entries.next_raw()? {
            self.image.spend(4)?;
            let entry = entries.convert_raw(raw)?;
            if let Some(entry) =
                entry.filter(|it| (it.range.begin..it.range.end).contains(&address))
            {
                return Ok(Some(entry.data));
            }
        }
        Ok(None)
    }

    /// Calls `each` with the address ranges of an entry.
    pub fn ranges(
        &self,
        extent: &Extent<'_>,
        mut each: impl FnMut(Range<u64>),
    ) -> Result<(), Error> {
        let Some(list) = extent.list else {
            if let (Some(low), Some(high)) = (extent.low.and_then(|v| self.address(v)), extent.high)
            {
                let end = match high {
                    Value::Udata(size) => low.checked_add(size),
                    address => self.address(address),
                };
                each(low..end.unwrap_or(low));
            }
            return Ok(());
        };
        let encoding = self.header.encoding();
        let lists = RangeLists::new(
            slice(self.main.sections.ranges.whole()?).into(),
            slice(self.image.sections.rnglists.whole()?).into(),
        );
        let offset = match list {
            Value::RangeListsRef(at) if self.image_id > SHARED && encoding.version < 5 => {
                RangeListsOffset(at.0.wrapping_add(self.root.split_ranges_base))
            }
            Value::RangeListsRef(at) => RangeListsOffset(at.0),
            Value::DebugRngListsIndex(index) if is_sane(index.0) => {
                lists.get_offset(encoding, self.rnglists_base, index)?
            }
            _ => return Ok(()),
        };
        let addresses = DebugAddr::from(slice(self.main.sections.addr.whole()?));
        let base = DebugAddrBase(self.root.addr_base);
        let mut ranges = lists.ranges(offset, encoding, self.root.low_pc, &addresses, base)?;
        while let Some(raw) = ranges.next_raw()? {
            self.image.spend(4)?;
            if let Some(range) = ranges.convert_raw(raw)? {
                each(range.begin..range.end);
            }
        }
        Ok(())
    }
}

/// gimli multiplies an index by the entry size without checking for overflow.
fn is_sane(index: usize) -> bool {
    u32::try_from(index).is_ok()
}
