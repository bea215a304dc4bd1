//! Loading the BPF object, and reaching its maps, programs and variables.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};

use libbpf_rs::{
    ErrorKind, Link, Map, MapCore, Object, ObjectBuilder, OpenObject, PrintLevel, ProgramInput,
    ProgramMut,
};

use zerocopy::IntoBytes;

use crate::abi::{Config, State};
use crate::error::{During, Error};
use crate::library::linked;
use crate::memory_map::MemoryMap;
use crate::successors::Newest;
use crate::syscall_exit::HookProgram;
use crate::{Deferral, Follow, Settings, locators, lock, preconditions};

/// The compiled object of this name: the build with task work if `$deferral` needs it.
macro_rules! object {
    ($name:literal, $deferral:expr) => {
        match $deferral {
            Some(crate::Deferral::TaskWork) => {
                &include_bytes!(concat!(env!("OUT_DIR"), "/", $name, "-task-work.bpf.o"))[..]
            }
            _ => &include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".bpf.o"))[..],
        }
    };
}
pub(crate) use object;

/// Programs that record no events, so a skipped run of theirs loses none. They are matched by
/// prefix, since the kernel truncates program names.
const HOUSEKEEPERS: [&str; 3] = ["rw_on_syscall_exit", "rw_on_page_fault", "rw_forget_waking"];

/// The map that holds a set of programs' [`Config`].
pub(crate) const CONFIG_MAP: &str = ".rodata.rootward";

/// libbpf's recent warnings. They are global because libbpf has one log callback per process.
static LAST_WARNINGS: Mutex<String> = Mutex::new(String::new());

/// One of the variables in [`State`], as an atomic.
macro_rules! state {
    ($bpf:expr, $field:ident) => {
        $bpf.state
            .word(std::mem::offset_of!(crate::abi::State, $field))
    };
}
pub(crate) use state;

/// rootward's programs and maps, in the kernel. Nothing is pinned, so the kernel frees them all
/// when this process ends, even if it is killed.
pub struct Bpf {
    object: Object,
    pub(crate) newest: Mutex<Newest>,
    pub(crate) state: MemoryMap,
    /// Held while a program's argument or result is in a shared variable, so that calls do not mix.
    pub(crate) question: Mutex<()>,
    pub(crate) syscall_exit_hook: Mutex<Option<Arc<HookProgram>>>,
    _following: Vec<Link>,
}

impl Bpf {
    /// Loads the programs and tests the mapping lookup. Nothing is sampled yet, and nothing should
    /// be before [`finish_loading`](Self::finish_loading).
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        Self::check_preconditions()?;
        locators::check(&settings.locators)?;
        let config = settings.config();
        let (object, syscall_exit_hook) = load_set(settings, &config, None)?;

        let variables = find_map(&object, ".data.rootward");
        let state = MemoryMap::shared(variables.as_fd(), size_of::<State>());
        let mut bpf = Self {
            state: state.during("map the BPF variables")?,
            object,
            newest: Mutex::new(Newest::first(settings.clone(), config)),
            question: Mutex::new(()),
            syscall_exit_hook: Mutex::new(syscall_exit_hook),
            _following: Vec::new(),
        };
        settings.probes.publish(&bpf)?;
        bpf.test_lookup(settings.snapshots_only)?;
        if settings.follow == Follow::Marked {
            let links = ["rw_on_fork", "rw_on_exec"].map(|name| bpf.attach(name));
            bpf._following = links.into_iter().collect::<Result<_, _>>()?;
        }
        Ok(bpf)
    }

    /// Waits for the programs that `load` has left to the background.
    pub fn finish_loading(&self) -> Result<(), Error> {
        let hook = lock(&self.syscall_exit_hook).clone();
        hook.map_or(Ok(()), |it| it.wait().map(drop))
    }

    /// How many instructions the verifier went through for the largest program.
    pub fn most_verified_instructions(&self) -> u32 {
        let programs = self.loaded_programs().into_iter();
        programs.map(|it| it.verified_insns).max().unwrap_or(0)
    }

    /// How many events the kernel skipped because their program was already running on that CPU.
    pub fn missed_runs(&self) -> u64 {
        let is_for_events = |info: &libbpf_sys::bpf_prog_info| {
            let name = info.name.as_bytes().split(|&byte| byte == 0).next();
            let is_named = |it: &&str| it.as_bytes().starts_with(name.unwrap_or_default());
            !HOUSEKEEPERS.iter().any(is_named)
        };
        let programs = self.loaded_programs().into_iter().filter(is_for_events);
        programs.map(|it| it.recursion_misses).sum()
    }

    fn loaded_programs(&self) -> Vec<libbpf_sys::bpf_prog_info> {
        let loaded = self.object.progs().filter(|program| program.autoload());
        let hook = lock(&self.syscall_exit_hook).clone();
        let descriptors = loaded.map(|it| it.as_fd().as_raw_fd()).chain(
            hook.as_ref()
                .and_then(|it| Some(it.wait().ok()?.as_raw_fd())),
        );
        Vec::from_iter(descriptors.map(|descriptor| {
            let mut info = libbpf_sys::bpf_prog_info::default();
            let mut size = size_of_val(&info) as u32;
            // SAFETY: `info` is as large as `size` says, and its null pointers ask for no arrays.
            unsafe { libbpf_sys::bpf_prog_get_info_by_fd(descriptor, &mut info, &mut size) };
            info
        }))
    }

    pub(crate) fn maps(&self) -> impl Iterator<Item = Map<'_>> {
        self.object.maps()
    }

    pub(crate) fn map(&self, name: &str) -> Map<'_> {
        find_map(&self.object, name)
    }

    pub(crate) fn program(&self, name: &str) -> ProgramMut<'_> {
        find_program(&self.object, name)
    }

    pub(crate) fn attach(&self, name: &str) -> Result<Link, Error> {
        self.program(name).attach().during("attach to a tracepoint")
    }

    /// Runs a program in the calling thread, and gives what it returns.
    pub(crate) fn run(&self, name: &str, argument: u64) -> Result<u32, Error> {
        let mut context = argument.to_ne_bytes();
        let input = ProgramInput {
            context_in: Some(&mut context),
            ..ProgramInput::default()
        };
        let output = self.program(name).test_run(input);
        Ok(output.during("run a BPF program")?.return_value)
    }
}

impl Drop for Bpf {
    fn drop(&mut self) {
        let _ = self.finish_loading();
    }
}

pub(crate) fn find_map<'a>(object: &'a Object, name: &str) -> Map<'a> {
    let map = object.maps().find(|map| map.name() == name);
    map.expect("the map is compiled into the object")
}

pub(crate) fn find_program<'a>(object: &'a Object, name: &str) -> ProgramMut<'a> {
    let program = object.progs_mut().find(|p| p.name() == name);
    program.expect("the program is compiled into the object")
}

/// Loads a set of programs, and its hook at syscall exit if it needs one. Any
/// set but the first uses the maps of `first`.
pub(crate) fn load_set(
    settings: &Settings,
    config: &Config,
    first: Option<&Bpf>,
) -> Result<(Object, Option<Arc<HookProgram>>), Error> {
    preconditions::check_memory()?;
    let linked = linked(&[object!("rootward", settings.deferral)], settings)
        .map_err(|error| locators::blame_for_linking(&settings.locators, error))?;
    let mut open =
        open_object(&linked).map_err(|error| blame_locators(settings).unwrap_or(error))?;
    settings.apply(&mut open, config)?;
    for mut map in open.maps_mut().filter(|map| map.name() != CONFIG_MAP) {
        if let Some(shared) = first.and_then(|it| it.maps().find(|it| it.name() == map.name())) {
            map.reuse_fd(shared.as_fd()).during("share a BPF map")?;
        }
    }
    load_programs(open, settings.deferral).map_err(|error| refusal(&error, settings))
}

fn load_programs(
    mut open: OpenObject,
    deferral: Option<Deferral>,
) -> libbpf_rs::Result<(Object, Option<Arc<HookProgram>>)> {
    let has_hook = deferral == Some(Deferral::SyscallExit);
    let hook = has_hook
        .then(|| HookProgram::start(&mut open))
        .transpose()?;
    Ok((open.load()?, hook))
}

pub(crate) fn open_object(bytes: &[u8]) -> Result<OpenObject, Error> {
    listen_to_libbpf();
    ObjectBuilder::default()
        .open_memory(bytes)
        .during("open the BPF object")
}

/// Keeps libbpf's warnings from now on, and forgets earlier ones.
pub(crate) fn listen_to_libbpf() {
    libbpf_rs::set_print(Some((PrintLevel::Warn, keep_warning)));
    libbpf_warnings();
}

/// Takes the last lines of libbpf's warnings, which is where a verifier log gives the cause.
pub(crate) fn libbpf_warnings() -> String {
    let log = take_warnings();
    let lines = Vec::from_iter(log.lines());
    lines[lines.len().saturating_sub(16)..].join("\n")
}

fn take_warnings() -> String {
    std::mem::take(&mut *lock(&LAST_WARNINGS))
}

/// Attributes a libbpf failure to the locators, if there are any: our own programs are
/// known to load.
fn blame_locators(settings: &Settings) -> Option<Error> {
    (!settings.locators.is_empty()).then(|| locators::blame(&settings.locators, &take_warnings()))
}

fn keep_warning(_level: PrintLevel, message: String) {
    let mut warnings = lock(&LAST_WARNINGS);
    if warnings.len() > 1 << 20 {
        let end = warnings.len() - (1 << 19);
        let end = (end..).find(|&at| warnings.is_char_boundary(at));
        warnings.drain(..end.unwrap_or_default());
    }
    warnings.push_str(&message);
}

fn refusal(error: &libbpf_rs::Error, settings: &Settings) -> Error {
    if let Some(cause) = preconditions::cause_of_refusal() {
        return cause;
    }
    let was_verified = LAST_WARNINGS
        .lock()
        .is_ok_and(|log| log.contains("PROG LOAD LOG"));
    if (was_verified || error.kind() != ErrorKind::PermissionDenied)
        && let Some(blamed) = blame_locators(settings)
    {
        return blamed;
    }
    let log = libbpf_warnings();
    if error.kind() != ErrorKind::PermissionDenied || log.contains("PROG LOAD LOG") {
        preconditions::explain_log(format!("{error:#}\n{log}"))
    } else if settings.probes.fentry().is_some() {
        Error::NoKernelProbes
    } else {
        Error::Call {
            action: "load BPF programs",
            source: std::io::Error::from_raw_os_error(libc::EPERM),
        }
    }
}
