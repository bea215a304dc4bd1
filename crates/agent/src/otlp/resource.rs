//! Builds each process's resource attributes, following OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

use rootward_profile::{Label, LabelValue};

use super::Variables;
use super::message::{AnyValue, KeyValue, Resource};

const CONTAINER_ID_DIGITS: usize = 64;

/// The attributes that all of this agent's resources share.
pub(crate) struct Origin {
    detected: Vec<(&'static str, String)>,
    /// Attributes from the `OTEL_*` variables, which override all others.
    given: Vec<(String, String)>,
}

/// A sample's process. Lost samples have none, and get the default value.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Process<'a> {
    pid: Option<i64>,
    executable: Option<&'a str>,
    cgroup: Option<&'a str>,
}

impl<'a> Process<'a> {
    /// Takes the label if it tells of the process, and returns whether it did.
    pub(super) fn take(&mut self, label: &'a Label) -> bool {
        match (label.key.as_str(), &label.value) {
            (Label::PID, LabelValue::Number(pid)) => self.pid = Some(*pid).filter(|&pid| pid != 0),
            (Label::EXECUTABLE, LabelValue::Text(path)) => self.executable = Some(path),
            (Label::CGROUP, LabelValue::Text(path)) => self.cgroup = Some(path),
            _ => return false,
        }
        true
    }

    pub(super) fn program(&self) -> Option<&'a str> {
        self.executable?.rsplit('/').next()
    }

    /// The container ID. Docker, containerd, CRI-O and Podman all put it in the cgroup's name, as
    /// `ID` or `RUNTIME-ID.scope`. Of nested IDs, the host's runtime knows only the outermost.
    fn container(&self) -> Option<&'a str> {
        let parts = self
            .cgroup?
            .split('/')
            .filter(|part| !part.contains("-conmon-"));
        let mut words = parts.flat_map(|part| part.split(['-', '.', ':']));
        words
            .find(|it| it.len() == CONTAINER_ID_DIGITS && it.bytes().all(|b| b.is_ascii_hexdigit()))
    }

    /// The value of `service.name`. For a systemd service, that is its unit's name.
    fn service(&self) -> String {
        let unit = self
            .cgroup
            .filter(|_| self.container().is_none())
            .and_then(|path| {
                let name = path
                    .rsplit('/')
                    .find_map(|part| part.strip_suffix(".service"))?;
                name.split('@').next().filter(|&name| name != "user")
            });
        match (unit, self.program()) {
            (Some(unit), _) => unit.into(),
            (None, Some(program)) => format!("unknown_service:{program}"),
            (None, None) => "unknown_service".into(),
        }
    }
}

impl Origin {
    pub(crate) fn new(variables: &Variables) -> anyhow::Result<Self> {
        let given = variables
            .get("OTEL_RESOURCE_ATTRIBUTES")
            .map(|it| it.pairs());
        let mut given = given.transpose()?.unwrap_or_default();
        let service = variables.get("OTEL_SERVICE_NAME");
        given.extend(service.map(|it| ("service.name".into(), it.value.into())));
        let system = rustix::system::uname();
        let detected = vec![
            ("host.name", system.nodename().to_string_lossy().into()),
            ("host.arch", crate::arch::HOST_ARCH.into()),
            ("os.type", "linux".into()),
            ("os.version", system.release().to_string_lossy().into()),
        ];
        Ok(Self { detected, given })
    }

    pub(super) fn resource(&self, process: &Process<'_>) -> Resource {
        let service = process.service();
        let own = [
            ("service.name", Some(&*service)),
            ("process.executable.path", process.executable),
            ("process.executable.name", process.program()),
            ("process.linux.cgroup", process.cgroup),
            ("container.id", process.container()),
        ];
        let mut all = BTreeMap::<&str, AnyValue>::new();
        all.extend(
            own.into_iter()
                .filter_map(|(key, text)| Some((key, text?.into()))),
        );
        all.extend(process.pid.map(|pid| ("process.pid", pid.into())));
        all.extend(
            self.detected
                .iter()
                .map(|(key, text)| (*key, text.as_str().into())),
        );
        all.extend(
            self.given
                .iter()
                .map(|(key, text)| (key.as_str(), text.as_str().into())),
        );
        let attributes = all.into_iter().map(|(key, value)| KeyValue {
            key: key.into(),
            value: Some(value),
        });
        Resource {
            attributes: attributes.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_tells_the_container_or_the_service() {
        let id = "0123456789abcdef".repeat(4);
        for (cgroup, is_container, service) in [
            ("/system.slice/docker-ID.scope", true, "unknown_service:web"),
            (
                "/../../kubepods/burstable/pod1a-2b/ID",
                true,
                "unknown_service:web",
            ),
            (
                "/kubepods.slice/cri-containerd-ID.scope/x.service",
                true,
                "unknown_service:web",
            ),
            (
                "/machine.slice/libpod-conmon-ID.scope",
                false,
                "unknown_service:web",
            ),
            ("/system.slice/nginx.service", false, "nginx"),
            (
                "/system.slice/system-getty.slice/getty@tty1.service",
                false,
                "getty",
            ),
            (
                "/user.slice/user@1000.service/app.slice/a.scope",
                false,
                "unknown_service:web",
            ),
        ] {
            let cgroup = cgroup.replace("ID", &id);
            let process = Process {
                pid: None,
                executable: Some("/bin/web"),
                cgroup: Some(&cgroup),
            };
            assert_eq!(
                process.container(),
                is_container.then_some(&*id),
                "{cgroup}"
            );
            assert_eq!(process.service(), service);
        }
    }
}
