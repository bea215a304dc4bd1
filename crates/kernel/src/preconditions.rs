//! What must hold before anything is loaded, and the true causes of a refusal.

use std::fs;
use std::path::Path;

use libbpf_rs::btf::{Btf, types};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Bpf;
use crate::error::{During, Error};

/// Enough for the maps, the verifier's working memory, and a profile's stacks.
const LEAST_MEMORY_MIB: u64 = 64;

type Version = [u32; 3];

impl Bpf {
    /// Checks that the programs can be loaded, and safely: privileges, BTF and known kernel bugs.
    pub fn check_preconditions() -> Result<(), Error> {
        check_privilege()?;
        if !Path::new("/sys/kernel/btf/vmlinux").exists() {
            return Err(Error::NoBtf);
        }
        check_for_freeze()
    }
}

pub(crate) fn check_memory() -> Result<(), Error> {
    match rootward_memory::available() >> 20 {
        LEAST_MEMORY_MIB.. => Ok(()),
        available => Err(Error::LowMemory {
            needed: LEAST_MEMORY_MIB,
            available,
        }),
    }
}

/// Looks for a property of this kernel that makes every load fail. It is slow, so it runs only
/// after a failure.
pub(crate) fn cause_of_refusal() -> Option<Error> {
    if read("/sys/kernel/security/lockdown").contains("[confidentiality]") {
        return Some(Error::LockedDown);
    }
    let btf = Btf::from_vmlinux().ok()?;
    let mut all = btf.type_by_kind::<types::Struct<'_>>();
    let has_tree = all.any(|it| {
        it.iter()
            .any(|member| member.name.is_some_and(|it| it == "mm_mt"))
    });
    (!has_tree).then_some(Error::NoMapleTree)
}

/// Turns a verifier log into an error. Where securityfs is not mounted, the only sign of lockdown
/// is that the `bpf_probe_read` helpers are missing.
pub(crate) fn explain_log(log: String) -> Error {
    let signs = [
        "unknown func bpf_probe_read",
        "cannot use helper bpf_probe_read",
        "call bpf_probe_read#",
    ];
    match signs.iter().any(|sign| log.contains(sign)) {
        false => Error::Refused(log),
        true => Error::LockedDown,
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn check_privilege() -> Result<(), Error> {
    let held = capabilities(None).during("read capabilities")?.effective;
    let enough = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    let users = read("/proc/self/uid_map");
    let maps_all = users.is_empty() || users.split_whitespace().eq(["0", "0", "4294967295"]);
    match rustix::process::geteuid().is_root() {
        is_root if !maps_all && (is_root || enough) => Err(Error::InUserNamespace),
        _ if enough => Ok(()),
        true => Err(Error::NoCapabilities),
        false => Err(Error::NoPrivilege),
    }
}

/// Refuses kernels that can deadlock when BPF reads user memory. With hardened usercopy, their
/// check_heap_object() takes vmalloc's lock, which the interrupted code may hold. Commit
/// d319f344561d ("mm: Fix copy_from_user_nofault().") fixed that.
fn check_for_freeze() -> Result<(), Error> {
    let names = [
        "version_signature",
        "sys/kernel/version",
        "sys/kernel/osrelease",
    ];
    let [signature, build, release] = names.map(|name| read(&format!("/proc/{name}")));
    let version = upstream_version(&signature, &build, &release).unwrap_or_default();
    let is_hardened = || {
        let checker = |btf: Btf<'_>| {
            btf.type_by_name::<types::Func<'_>>("__check_object_size")
                .is_some()
        };
        Btf::from_vmlinux().map_or(true, checker)
            && !read("/proc/cmdline")
                .split_whitespace()
                .any(|it| it == "hardened_usercopy=off")
    };
    match mended_in(version).filter(|_| is_hardened()) {
        Some(mended) => Err(Error::KernelFreezes {
            running: version.map(|part| part.to_string()).join("."),
            mended,
        }),
        None => Ok(()),
    }
}

fn mended_in(version: Version) -> Option<&'static str> {
    match version {
        [6, 1, ..36] => Some("6.1.36"),
        [6, 2, _] | [6, 3, ..10] => Some("6.3.10"),
        _ => None,
    }
}

/// The upstream kernel version. Ubuntu and Debian put a zero patch level in the release string, and
/// give the real one in `/proc/version_signature` and the build string respectively.
fn upstream_version(signature: &str, build: &str, release: &str) -> Option<Version> {
    let of_debian = build.split_once("Debian ").map(|(_, version)| version);
    let text = signature.split_whitespace().nth(2).or(of_debian);
    let mut parts = text
        .unwrap_or(release)
        .split(|it: char| !it.is_ascii_digit());
    let mut part = || parts.next()?.parse().ok();
    Some([part()?, part()?, part().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_freeze_are_known_by_their_upstream_versions() {
        let debian = |version| format!("#1 SMP PREEMPT_DYNAMIC Debian {version} (2023-05-08)");
        let ubuntu = |version| format!("Ubuntu 6.2.0-39.40-generic {version}\n");
        let (none, plain) = (String::new, || "#1 SMP Tue Jun 6 2023".to_owned());
        for (signature, build, release, mended) in [
            (none(), debian("6.1.27-1"), "6.1.0-9-amd64", Some("6.1.36")),
            (none(), debian("6.1.37-1"), "6.1.0-10-amd64", None),
            (
                none(),
                debian("6.1.140-1~deb11u1"),
                "6.1.0-0.deb11.37-amd64",
                None,
            ),
            (
                ubuntu("6.2.16"),
                plain(),
                "6.2.0-39-generic",
                Some("6.3.10"),
            ),
            (ubuntu("6.1.57"), plain(), "6.1.0-1026-oem", None),
            (
                none(),
                plain(),
                "6.1.35-1.amzn2023.x86_64\n",
                Some("6.1.36"),
            ),
            (none(), plain(), "6.1.36\n", None),
            (none(), plain(), "6.3.9-arch1-1", Some("6.3.10")),
            (none(), plain(), "6.3.10", None),
            (none(), plain(), "6.12.0", None),
            (none(), plain(), "7.1.3", None),
        ] {
            let version = upstream_version(&signature, &build, release).unwrap();
            assert_eq!(mended_in(version), mended, "{release}");
        }
    }
}
