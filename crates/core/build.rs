//! Lists the built-in runtimes, and compiles the steps of each for BPF and for user space.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use rootward_build::{
    Clang, Result, Variant, check_limits, folders_of, for_host, run, watch, with_arch, write_header,
};

const RUNTIMES: &str = "src/runtimes";
/// Steps view words of the walk as structs of their own.
const ALIASING: &str = "-fno-strict-aliasing";

fn main() -> ExitCode {
    run(|out| {
        let list = Path::new(RUNTIMES).join("mod.rs");
        watch(&list);
        let list = fs::read_to_string(list)?;
        let modules = list
            .lines()
            .filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';'));
        let names = modules.filter(|name| Path::new(RUNTIMES).join(name).is_dir());

        let (mut clang, mut entries, mut objects) = (Clang::find()?, String::new(), Vec::new());
        for (number, name) in (1..).zip(names) {
            let (folder, out) = (Path::new(RUNTIMES).join(name), out.join(name));
            let steps = match folder.join("steps.c").exists() {
                true => {
                    objects.push(out.join("steps"));
                    compile_steps(&mut clang, &folder, &out, number)?
                }
                false => "None".into(),
            };
            let fields = format!("name: {name:?}, number: {number}, new: super::{name}::new");
            writeln!(entries, "BuiltIn {{ {fields}, steps: {steps} }},")?;
        }
        fs::write(out.join("built_in.rs"), format!("&[{entries}]"))?;
        clang.finish()?;

        let kernel = PathBuf::from(env::var("DEP_ROOTWARD_KERNEL_OBJECTS")?);
        for name in ["rootward", "library"] {
            let linked = [&[kernel.join(name), kernel.join("locator")], &objects[..]].concat();
            check_limits(&linked, &out.join(name), name == "library")?;
        }
        Ok(())
    })
}

/// Returns the Rust expression for the compiled steps.
fn compile_steps(clang: &mut Clang, folder: &Path, out: &Path, number: u32) -> Result<String> {
    fs::create_dir_all(out)?;
    let mut folders = with_arch(folder)?;
    for entry in folders.iter().flat_map(fs::read_dir).flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "c" || it == "h") {
            watch(path);
        }
    }
    if folder.join("abi.rs").exists() {
        write_header(&[folder.join("abi.rs")], &[], &out.join("abi.h"))?;
    }
    folders.push(out.into());
    folders.extend(folders_of("rootward_walker")?);

    // An architecture's own steps come first.
    let mut sources = folders.iter().map(|it| it.join("steps.c"));
    let source = sources.find(|it| it.exists()).ok_or("steps.c is gone")?;
    let entry = format!("rw_runtime_{number}");
    let flags = [ALIASING, &format!("-DRW_ENTRY={entry}")];
    let mut host = for_host(&folders);
    host.file(&source).flags(flags).try_compile(&entry)?;

    folders.extend(folders_of("rootward_kernel")?);
    let [plain, task_work] = Variant::ALL.map(|variant| {
        let object = clang.add(&source, &out.join("steps"), variant, &folders, &flags);
        format!("include_bytes!({object:?})")
    });
    Ok(format!(
        "Some(compiled!({entry}, {number}, {plain}, {task_work}))"
    ))
}
