//! What perf itself says of a recording: its events, its command and its files' build IDs.

use std::collections::{BTreeSet, HashMap};

use rootward_perf::{Attr, Bytes, Header, IN_KERNEL, IN_USER};

use super::damaged;
use super::event::Event;
use super::mapped_file::kernel_module;
use crate::Error;
use crate::error::at_most;

pub(super) const BUILD_IDS: u64 = 2;
const COMMAND: u64 = 11;
const EVENT_NAMES: u64 = 12;
const DIRECTORY: u64 = 24;

const UPDATE_NAME: u64 = 2;
const HAS_ID_SIZE: u16 = 1 << 15;
const MAX_EVENTS: usize = 65_536;

#[derive(Default)]
pub(super) struct Facts {
    pub events: Vec<Event>,
    /// Each event is opened once for each CPU or thread, and gets an ID each time.
    event_of_id: HashMap<u64, usize>,
    /// By path. In containers, one path can be several files.
    pub build_ids: HashMap<String, BTreeSet<String>>,
    pub command: Option<String>,
}

impl Facts {
    pub fn add_event(&mut self, attr: &[u8], ids: Bytes) -> Result<(), Error> {
        at_most(self.events.len(), MAX_EVENTS, "events")?;
        self.event_of_id
            .extend(ids.words().map(|id| (id, self.events.len())));
        self.events.push(Event::parse(attr)?);
        Ok(())
    }

    /// A record's event. Records that perf synthesizes have no valid ID, and get the first event.
    pub fn event(&self, id: impl Fn(&Attr) -> Option<u64>) -> Result<(usize, &Event), Error> {
        let first = self
            .events
            .first()
            .ok_or_else(|| damaged("it has records but no events"))?;
        let index = id(&first.attr)
            .and_then(|id| self.event_of_id.get(&id))
            .map_or(0, |&index| index);
        Ok((index, &self.events[index]))
    }

    pub fn update_event(&mut self, mut body: Bytes) -> Result<(), Error> {
        let (kind, id) = (body.u64()?, body.u64()?);
        if let Some(&index) = self.event_of_id.get(&id).filter(|_| kind == UPDATE_NAME) {
            self.events[index].name = body.text();
        }
        Ok(())
    }

    pub fn add_feature(&mut self, feature: u64, mut body: Bytes) -> Result<(), Error> {
        match feature {
            BUILD_IDS => {
                while !body.0.is_empty() {
                    let header = Header::parse(&mut body)?;
                    self.add_build_id(header, Bytes(body.take(header.body_bytes)?))?;
                }
            }
            COMMAND => {
                let words = (0..body.u32()?).map(|_| body.sized_text());
                self.command = Some(words.collect::<Result<Vec<_>, _>>()?.join(" "));
            }
            EVENT_NAMES => {
                let (count, attr_bytes) = (body.u32()?, body.u32()?);
                for event in self.events.iter_mut().take(count as usize) {
                    body.take(attr_bytes.into())?;
                    let ids = body.u32()?;
                    event.name = body.sized_text()?;
                    body.take(u64::from(ids) * 8)?;
                }
            }
            DIRECTORY => {
                return Err(Error::Foreign(
                    "a part of a `perf record --threads` directory, which is not read",
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn add_build_id(&mut self, header: Header, body: Bytes) -> Result<(), Error> {
        let mut body = body.after(4)?;
        let id = body.take(24)?;
        // Older perfs pad build IDs of 8 or 16 bytes to 20 with zeros, and do not give the size.
        let size = match header.misc & HAS_ID_SIZE {
            0 => [8, 16]
                .into_iter()
                .find(|&size| id[size..20].iter().all(|&byte| byte == 0)),
            _ => Some(usize::from(id[20]).min(20)),
        };
        let path = match header.cpu_mode() {
            IN_KERNEL => kernel_module(&body.text()),
            IN_USER => body.text(),
            _ => return Ok(()),
        };
        self.build_ids
            .entry(path)
            .or_default()
            .insert(hex::encode(&id[..size.unwrap_or(20)]));
        Ok(())
    }
}
