//! Other writers' pprof files, read as pprof reads them.

use crate::{BUILD_ID, Desk};

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 127 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn numbers(fields: &[(u64, u64)]) -> Vec<u8> {
    let encoded = fields
        .iter()
        .map(|&(tag, number)| [varint(tag << 3), varint(number)]);
    encoded.flatten().flatten().collect()
}

fn nested(tag: u64, body: &[u8]) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(body.len() as u64), body].concat()
}

/// A file with one mapping at most, whose functions have a name and no system name.
struct Pprof {
    bytes: Vec<u8>,
    strings: Vec<String>,
    mapping: u64,
    last_id: u64,
}

impl Pprof {
    fn new(types: &[&str]) -> Self {
        let mut file = Self {
            bytes: Vec::new(),
            strings: vec![String::new()],
            mapping: 0,
            last_id: 0,
        };
        for name in types {
            let fields = [(1, file.string(name)), (2, file.string("count"))];
            file.bytes.extend(nested(1, &numbers(&fields)));
        }
        file
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.push(text.into());
        self.strings.len() as u64 - 1
    }

    fn set_text(&mut self, tag: u64, text: &str) {
        let index = self.string(text);
        self.bytes.extend(numbers(&[(tag, index)]));
    }

    fn map(&mut self, start: u64, limit: u64, offset: u64) {
        let (path, id) = (self.string("/gone/app"), self.string(BUILD_ID));
        let fields = [
            (1, 1),
            (2, start),
            (3, limit),
            (4, offset),
            (5, path),
            (6, id),
        ];
        self.bytes.extend(nested(3, &numbers(&fields)));
        self.mapping = 1;
    }

    /// `names` run from the innermost.
    fn location(&mut self, address: u64, names: &[&str]) -> u64 {
        let mut lines = Vec::new();
        for name in names {
            let name = self.string(name);
            self.bytes
                .extend(nested(5, &numbers(&[(1, name), (2, name)])));
            lines.extend(nested(4, &numbers(&[(1, name)])));
        }
        self.last_id += 1;
        let fields = numbers(&[(1, self.last_id), (2, self.mapping), (3, address)]);
        self.bytes.extend(nested(4, &[fields, lines].concat()));
        self.last_id
    }

    fn sample(&mut self, stack: &[u64], values: &[u64]) {
        let fields = stack.iter().map(|&id| (1, id));
        let fields = Vec::from_iter(fields.chain(values.iter().map(|&value| (2, value))));
        self.bytes.extend(nested(2, &numbers(&fields)));
    }

    /// `stack` is as in `leaf inlined+host root`.
    fn named_sample(&mut self, stack: &str, values: &[u64]) {
        let places = stack
            .split(' ')
            .map(|names| Vec::from_iter(names.split('+')));
        let stack = Vec::from_iter(places.map(|names| self.location(0, &names)));
        self.sample(&stack, values);
    }

    fn save(&self, desk: &Desk, name: &str) {
        let strings = self.strings.iter().flat_map(|it| nested(6, it.as_bytes()));
        desk.write(name, [self.bytes.clone(), strings.collect()].concat());
    }
}

const DROP_FRAMES: u64 = 7;
const KEEP_FRAMES: u64 = 8;
/// Addresses are then a page above file offsets, as lld has them.
const SHIFTED: &str = "-fPIE -pie -Wl,-Ttext-segment=0x1000";

fn one_sample(desk: &Desk, name: &str, [start, limit, offset]: [u64; 3], address: u64) {
    let mut file = Pprof::new(&["samples"]);
    file.map(start, limit, offset);
    let location = file.location(address, &[]);
    file.sample(&[location], &[10]);
    file.save(desk, name);
}

#[test]
fn a_mapping_of_all_memory_holds_elf_addresses() {
    let desk = Desk::new();
    for (flags, limit) in [(SHIFTED, u64::MAX), (SHIFTED, 0), ("-no-pie", 0)] {
        one_sample(&desk, "p", [0, limit, 0], desk.build_app(flags));
        assert_eq!(desk.folded("p --debug-dir bin"), "hot 10\n", "{flags}");
        desk.print("rootward report p -o unnamed.pb.gz 2>/dev/null");
        assert_eq!(desk.folded("unnamed.pb.gz --debug-dir bin"), "hot 10\n");
    }
    let top = desk.print("go tool pprof -top bin/app unnamed.pb.gz 2>&1");
    assert!(top.ends_with(" hot\n"), "{top}");
}

#[test]
fn elf_addresses_and_file_offsets_of_one_file_merge() {
    let desk = Desk::new();
    let (hot, start) = (desk.build_app(SHIFTED), 0x5555_0000_0000);
    one_sample(&desk, "elf", [0, 0, 0], hot);
    one_sample(
        &desk,
        "mapped",
        [start, start + 0x9000, 0],
        start + hot - 0x1000,
    );
    for files in ["elf mapped", "mapped elf"] {
        assert_eq!(desk.folded(&format!("{files} --debug-dir bin")), "hot 20\n");
    }
}

#[test]
fn a_name_alone_is_a_named_frame() {
    let desk = Desk::new();
    for is_mapped in [true, false] {
        let mut file = Pprof::new(&["samples"]);
        if is_mapped {
            file.map(0x1000, 0x9000, 0);
        }
        file.named_sample("_ZN3App4workEv App.main", &[4]);
        file.save(&desk, "p");
        let folded = desk.print("rootward report p -o p.pb.gz; rootward report p.pb.gz -o -");
        assert_eq!(folded, "App.main;App::work 4\n");
        let bytes = std::fs::read(desk.0.path().join("p")).unwrap();
        let profile = rootward_profile::Profile::read(&mut &bytes[..]).unwrap();
        let named = profile.locations.iter().map(|at| profile.is_named(at));
        assert_eq!(Vec::from_iter(named), [true, true]);
    }
}

#[test]
fn frames_are_dropped_as_pprof_drops_them() {
    let desk = Desk::new();
    let mut file = Pprof::new(&["space"]);
    file.named_sample("mmap malloc(int) pack main", &[70]);
    file.named_sample("brk malloc+parse main", &[20]);
    file.named_sample("malloc_kept main", &[6]);
    file.named_sample("my_malloc malloc", &[4]);
    file.set_text(DROP_FRAMES, "calloc|malloc.*");
    file.set_text(KEEP_FRAMES, ".*_kept");
    file.save(&desk, "p");
    let expected = "main;malloc_kept 6\nmain;pack 70\nmain;parse 20\nmalloc;my_malloc 4\n";
    assert_eq!(desk.folded("p"), expected);
    let top = desk.print("go tool pprof -top p 2>&1");
    let own = |name| {
        top.lines()
            .find(|row| row.ends_with(name))?
            .split_whitespace()
            .next()
    };
    let theirs = [" malloc_kept", " pack", " parse", " my_malloc"].map(own);
    assert_eq!(theirs, ["6", "70", "20", "4"].map(Some), "{top}");

    file.set_text(DROP_FRAMES, "(");
    file.save(&desk, "p");
    let table = desk.print("rootward report p");
    assert!(table.starts_with("drop_frames: not applied"), "{table}");
}

#[test]
fn frames_are_dropped_once_they_are_named() {
    let (desk, mut file) = (Desk::new(), Pprof::new(&["space"]));
    let hot = desk.build_app("-no-pie");
    file.map(0, 0, 0);
    let stack = [hot, hot + 1000].map(|address| file.location(address, &[]));
    file.sample(&stack, &[5]);
    file.set_text(DROP_FRAMES, "hot");
    file.save(&desk, "p");
    desk.print("rootward report p p -o sum.pb.gz 2>/dev/null");
    assert_eq!(desk.folded("sum.pb.gz --debug-dir bin"), "after 10\n");
}

#[test]
fn a_sample_type_with_no_weight_points_to_one_that_has_some() {
    let (desk, mut file) = (Desk::new(), Pprof::new(&["cpu", "lock_time"]));
    file.named_sample("work", &[9, 0]);
    file.save(&desk, "p");
    file.named_sample("lock", &[0, 1]);
    file.save(&desk, "q");
    for arguments in ["p", "p -o p.svg", "q --focus work"] {
        let said = desk.print(&format!("rootward report {arguments} 2>&1"));
        let word = "lock_time is 0 in every stack; the weight is in cpu: pass --sample-type cpu";
        assert!(said.contains(word), "{said}");
    }
    desk.print("rootward report q; rootward report p --sample-type cpu");
}
