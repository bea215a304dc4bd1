//! Tracepoints as tracefs lists them, with their fields.

use std::io;

use crate::tracefs::Tracefs;

/// A field of a tracepoint's record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventField {
    /// Its name.
    pub name: String,
    /// Its type as C spells it. That of an array ends in `[]`.
    pub spelling: String,
    /// Where it is in the record.
    pub offset: u32,
    /// Its size there.
    pub size: u32,
    /// Whether it may be negative.
    pub is_signed: bool,
}

/// The kernel's list of tracepoints.
pub struct TraceEvents {
    tracefs: Tracefs,
    /// Each one's group and name.
    pub all: Vec<(String, String)>,
}

impl TraceEvents {
    /// Reads the list. tracefs need not be mounted.
    pub fn open() -> io::Result<Self> {
        let tracefs = Tracefs::open()?;
        let listed = tracefs.read("available_events")?;
        let pairs = listed.lines().filter_map(|line| line.split_once(':'));
        let all = Vec::from_iter(pairs.map(|(group, name)| (group.into(), name.into())));
        Ok(Self { tracefs, all })
    }

    /// A tracepoint's ID and its own fields. Names are unique, so it needs no group.
    pub fn describe(&self, name: &str) -> Option<(u64, Vec<EventField>)> {
        let (group, _) = self.all.iter().find(|it| it.1 == name)?;
        let format = self.tracefs.read(&format!("events/{group}/{name}/format"));
        let format = format.ok()?;
        let id = format.lines().find_map(|it| it.strip_prefix("ID: "))?;
        let fields = format.lines().filter_map(field);
        let own = fields.filter(|it| !it.name.starts_with("common_") && !it.name.starts_with("__"));
        Some((id.parse().ok()?, own.collect()))
    }
}

fn field(line: &str) -> Option<EventField> {
    let mut parts = line.split(';').map(|it| Some(it.split_once(':')?.1));
    line.trim_start().starts_with("field:").then_some(())?;
    let declaration = parts.next()??;
    let (declaration, array) = match declaration.ends_with(']') {
        true => (declaration.split_once('[')?.0, "[]"),
        false => (declaration, ""),
    };
    let (spelling, name) = declaration.rsplit_once(' ')?;
    let mut number = || parts.next()??.parse().ok();
    Some(EventField {
        name: name.into(),
        spelling: format!("{spelling}{array}"),
        offset: number()?,
        size: number()?,
        is_signed: number()? != 0,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn declarations_are_split_into_type_and_name() {
        for (declaration, spelling, name) in [
            ("const char * buf", "const char *", "buf"),
            ("char comm[TASK_COMM_LEN + 1]", "char[]", "comm"),
            (
                "__data_loc char[] filename",
                "__data_loc char[]",
                "filename",
            ),
        ] {
            let line = format!("\tfield:{declaration};\toffset:24;\tsize:8;\tsigned:1;");
            let field = super::field(&line).unwrap();
            assert_eq!((&*field.spelling, &*field.name), (spelling, name));
            assert_eq!((field.offset, field.size, field.is_signed), (24, 8, true));
        }
    }
}
