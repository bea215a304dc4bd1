//! Recognises a process's JIT runtime, to advise on the flags that it needs.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::process::read_maps;

const OPTIONS_LIMIT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum JitKind {
    Node,
    Jvm,
    /// A JVM that is not known to keep frame pointers in its compiled code.
    FramelessJvm,
    DotNet,
    #[default]
    Unknown,
}

impl JitKind {
    pub(super) fn of(tid: u32) -> Self {
        let program = fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
        let is_named = |path: &Path, start: &str| {
            let name = path.file_name().unwrap_or_default();
            name.as_bytes().starts_with(start.as_bytes())
        };
        let maps = read_maps(tid);
        let has = |library| maps.iter().any(|(code, _)| is_named(&code.path, library));
        if has("libjvm.so") {
            match lacks_frame_pointers(tid) {
                Some(false) => Self::Jvm,
                _ => Self::FramelessJvm,
            }
        } else if is_named(&program, "node") || has("libnode.so") {
            Self::Node
        } else if has("libcoreclr.so") {
            Self::DotNet
        } else {
            Self::Unknown
        }
    }

    /// How to make this runtime write a perf map or a jitdump.
    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Node => {
                "run node with --perf-basic-prof if this is WebAssembly; under `--runtime none`, \
                 add --interpreted-frames-native-stack"
            }
            Self::Jvm | Self::FramelessJvm => "let `--runtime` include java",
            Self::DotNet => "set DOTNET_PerfMapEnabled=1 for the program",
            Self::Unknown => {
                "have the runtime that made this code write /tmp/perf-PID.map or a jitdump"
            }
        }
    }
}

fn lacks_frame_pointers(tid: u32) -> Option<bool> {
    let read = |name| {
        let (file, mut bytes) = (File::open(format!("/proc/{tid}/{name}")).ok()?, Vec::new());
        let size = file.take(OPTIONS_LIMIT).read_to_end(&mut bytes).ok()?;
        ((size as u64) < OPTIONS_LIMIT).then(|| String::from_utf8_lossy(&bytes).into_owned())
    };
    let (command, environment) = (read("cmdline")?, read("environ")?);
    Some(!command.is_empty() && !may_keep_frame_pointers(&command, &environment))
}

/// Takes the options in the JVM's order, in which the last one counts.
pub(super) fn may_keep_frame_pointers(command: &str, environment: &str) -> bool {
    let set_by = |variable: &'static str| {
        let mut entries = environment.split('\0');
        let value = entries.find_map(|entry| entry.strip_prefix(variable));
        let words = value.unwrap_or_default().split_whitespace();
        words.map(|word| word.trim_matches(['"', '\'']))
    };
    let options = set_by("JAVA_TOOL_OPTIONS=")
        .chain(set_by("JDK_JAVA_OPTIONS="))
        .chain(before_program(command))
        .chain(set_by("_JAVA_OPTIONS="));
    let (mut may_keep, mut compiles) = (false, true);
    for option in options {
        match option {
            "-XX:+PreserveFramePointer" => may_keep = true,
            "-XX:-PreserveFramePointer" => may_keep = false,
            "-Xint" | "-Xmixed" | "-Xcomp" => compiles = option != "-Xint",
            // A file of options may say anything.
            _ => may_keep &= !option.starts_with('@') && !option.starts_with("-XX:VMOptionsFile="),
        }
    }
    may_keep || !compiles
}

/// The words of a `java` command up to its class, jar or module. Later ones are the program's own.
fn before_program(command: &str) -> impl Iterator<Item = &str> {
    let mut is_value = false;
    command.split('\0').skip(1).take_while(move |word| {
        let is_jvms = is_value || word.starts_with(['-', '@']);
        let is_long = word.starts_with("--") && !word.contains('=');
        is_value = !is_value
            && (["-cp", "-classpath", "-p"].contains(word)
                || (is_long && !["--module", "--enable-preview"].contains(word)));
        is_jvms
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_options_that_reach_the_jvm_count() {
        for (command, variable, may_keep) in [
            ("-cp a --add-opens b KEEP Main", "", true),
            ("--enable-preview KEEP -jar a.jar", "", true),
            ("-jar a.jar KEEP", "", false),
            ("-cp a Main @file -Xint KEEP", "", false),
            ("KEEP DROP Main", "", false),
            ("KEEP @file Main", "", false),
            ("@file KEEP Main", "", true),
            ("-Xint Main", "", true),
            ("Main", "JDK_JAVA_OPTIONS=-Xmx1g 'KEEP'", true),
            ("Main", "UNUSED_OPTIONS=KEEP", false),
            ("DROP Main", "JAVA_TOOL_OPTIONS=KEEP", false),
            ("DROP Main", "_JAVA_OPTIONS=KEEP", true),
        ] {
            let spell = |text: String| {
                text.replace("KEEP", "-XX:+PreserveFramePointer")
                    .replace("DROP", "-XX:-PreserveFramePointer")
            };
            let words = spell(format!("java {command}").replace(' ', "\0"));
            let found = super::may_keep_frame_pointers(&words, &spell(format!("A=b\0{variable}")));
            assert_eq!(found, may_keep, "{variable} java {command}");
        }
    }
}
