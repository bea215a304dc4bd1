//! The kernel's own description of its functions and types.

use libbpf_rs::btf::{Btf, BtfType, ReferencesType, types};
use rootward_elf::{Parameter, Signature, ValueKind};

/// The types of vmlinux, without its modules'.
pub struct KernelTypes(Btf<'static>);

impl KernelTypes {
    /// `None` if the kernel has no BTF.
    pub fn load() -> Option<Self> {
        Btf::from_vmlinux().ok().map(Self)
    }

    /// The function of this name.
    pub fn function(&self, name: &str) -> Option<Signature> {
        let mut functions = self.0.type_by_kind::<types::Func<'_>>();
        let function = functions.find(|it| it.name().is_some_and(|own| own == name))?;
        self.signature(function.referenced_type())
    }

    /// What a raw tracepoint passes.
    pub fn tracepoint(&self, name: &str) -> Option<Signature> {
        let alias: types::Typedef<'_> = self.0.type_by_name(&format!("btf_trace_{name}"))?;
        let pointer = types::Ptr::try_from(alias.referenced_type()).ok()?;
        let mut signature = self.signature(pointer.referenced_type())?;
        // The first is the tracer's own data.
        signature.parameters = signature.parameters.get(1..)?.into();
        Some(signature)
    }

    /// A type as C spells it, such as `const pid_t` or `unsigned int`.
    pub fn spelt(&self, spelling: &str) -> Option<ValueKind> {
        let integer = |bytes, is_signed| Some(ValueKind::integer(bytes, is_signed));
        match spelling.trim_start_matches("const ") {
            pointer if pointer.contains('*') => Some(ValueKind::Pointer),
            "unsigned" => integer(4, false),
            "long" => integer(8, true),
            "unsigned long" => integer(8, false),
            name => Some(kind_of(self.0.type_by_name::<BtfType<'_>>(name)?)),
        }
    }

    fn signature(&self, prototype: BtfType<'_>) -> Option<Signature> {
        let prototype = types::FuncProto::try_from(prototype).ok()?;
        let kind = |id| {
            self.0
                .type_by_id(id)
                .filter(|_| u32::from(id) != 0)
                .map(kind_of)
        };
        let parameters = prototype.iter().filter_map(|it| {
            let name = it.name.unwrap_or_default().to_string_lossy();
            Some(Parameter::new(name.into_owned(), kind(it.ty)?))
        });
        Some(Signature {
            parameters: parameters.collect(),
            result: kind(prototype.referenced_type_id()),
            is_altered: false,
        })
    }
}

fn kind_of(declared: BtfType<'_>) -> ValueKind {
    use libbpf_rs::btf::HasSize;
    let plain = declared.skip_mods_and_typedefs();
    if let Ok(integer) = types::Int::try_from(plain) {
        let is_signed = matches!(integer.encoding, types::IntEncoding::Signed);
        ValueKind::integer(integer.size() as u64, is_signed)
    } else if let Ok(choice) = types::Enum::try_from(plain) {
        ValueKind::integer(choice.size() as u64, true)
    } else if types::Ptr::try_from(plain).is_ok() {
        ValueKind::Pointer
    } else {
        ValueKind::Compound
    }
}
