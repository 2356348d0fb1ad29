//! A temporary copy of the coordinator's core and store, and the simulator built against it.
//!
//! It calls rustc with the dependencies that Cargo has compiled. That takes seconds, and leaves nothing in the
//! target folder, where a planted bug could be taken for the real thing.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

pub type Fallible<T> = Result<T, Box<dyn Error>>;

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct CoreCopy {
    folder: TempDir,
    /// What rustc needs to find the dependencies of each crate.
    coordinator: Vec<String>,
    simulator: Vec<String>,
}

impl CoreCopy {
    pub fn new() -> Fallible<Self> {
        let folder = tempfile::tempdir()?;
        copy_all(&workspace().join("tc-server/src"), &folder.path().join("tc"))?;
        // The server around them would take most of the compiler's time.
        fs::write(
            folder.path().join("tc/lib.rs"),
            "pub mod core; pub mod store; pub use self::core::Limits;",
        )?;
        let messages = cargo("build --locked --package tutti-sim --message-format json-render-diagnostics")?;
        let messages = messages.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let libraries: Vec<_> = messages.iter().filter_map(Library::of).collect();
        // Each crate has a folder of its own, and those of procedural macros are needed too.
        let files = messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
        let folders: BTreeSet<_> = files.filter_map(|file| Path::new(file.as_str()?).parent()).collect();
        let folders: Vec<_> = folders.iter().map(|it| format!("-Ldependency={}", it.display())).collect();
        let arguments = |package| externs(package, &libraries).map(|own| [own, folders.clone()].concat());
        let (coordinator, simulator) = (arguments("tutti-tc")?, arguments("tutti-sim")?);
        Ok(Self { folder, coordinator, simulator })
    }

    /// The copy of `tc-server/src`.
    pub fn sources(&self) -> PathBuf {
        self.folder.path().join("tc")
    }

    /// Compiles the sources as they are now, and returns the simulator's command.
    pub fn build(&self, optimised: bool) -> Fallible<Command> {
        let rustc = |name: &str, root: PathBuf, externs: &[String]| {
            let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
            rustc.current_dir(workspace()).env("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR"));
            rustc.args(["--edition=2024", "--cap-lints=allow", "-Cdebug-assertions", "--crate-name", name]);
            rustc.arg(root).args(externs).arg("--out-dir").arg(self.folder.path());
            rustc.arg(match optimised {
                true => "-Copt-level=2".into(),
                false => format!("-Cincremental={}", self.folder.path().join("incremental").display()),
            });
            rustc
        };
        output(rustc("tutti_tc", self.sources().join("lib.rs"), &self.coordinator).arg("--crate-type=rlib"))?;
        let core = format!("--extern=tutti_tc={}", self.folder.path().join("libtutti_tc.rlib").display());
        output(rustc("tutti_sim", workspace().join("tests/sim/src/main.rs"), &self.simulator).arg(core))?;
        let mut simulator = Command::new(self.folder.path().join("tutti_sim"));
        simulator.arg("--as-built");
        Ok(simulator)
    }
}

/// One that Cargo has compiled.
struct Library<'a> {
    name: &'a str,
    version: &'a str,
    file: &'a Path,
}

impl<'a> Library<'a> {
    fn of(message: &'a Value) -> Option<Self> {
        let files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        Some(Self {
            name: message["target"]["name"].as_str()?,
            version: message["package_id"].as_str()?.rsplit(['@', '#']).next()?,
            file: files.map(Path::new).find(|file| file.extension().is_some_and(|end| end == "rlib"))?,
        })
    }

    /// A compiled library names the files of its dependencies by the hashes that these end in.
    fn is_used_by(&self, other: &str) -> bool {
        let hash = self.file.file_stem().and_then(|stem| stem.to_str()?.rsplit('-').next());
        hash.is_some_and(|hash| other.contains(hash))
    }
}

/// The arguments that give rustc the dependencies of `package`, except the real coordinator.
fn externs(package: &str, libraries: &[Library]) -> Fallible<Vec<String>> {
    let real =
        libraries.iter().find(|library| library.name == "tutti_tc").ok_or("tutti-tc is not compiled")?;
    let real = fs::read(real.file)?;
    let real = String::from_utf8_lossy(&real);
    let mut arguments = Vec::new();
    let tree = cargo(&format!(
        "tree --locked --package {package} --edges normal --depth 1 --prefix none --no-dedupe"
    ))?;
    // With features unified across the workspace, it prints a tree for every member.
    let own = tree.split("\n\n").find(|tree| tree.starts_with(&format!("{package} v")));
    for line in own
        .ok_or("cargo tree lacks the package")?
        .lines()
        .skip(1)
        .filter(|line| !line.starts_with("tutti-tc "))
    {
        let (name, rest) = line.split_once(" v").ok_or("cargo tree names no version")?;
        let (name, version) = (name.replace('-', "_"), rest.split(' ').next());
        let builds =
            libraries.iter().filter(|library| library.name == name && Some(library.version) == version);
        let builds: Vec<_> = builds.collect();
        // One that a build script uses too may be there twice. One that is not found, the core does not use.
        if let Some(library) =
            builds.iter().find(|library| builds.len() == 1 || library.is_used_by(&real)).or(builds.first())
        {
            arguments.push(format!("--extern={name}={}", library.file.display()));
        }
    }
    Ok(arguments)
}

fn cargo(arguments: &str) -> Fallible<String> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    output(cargo.args(arguments.split(' ')).current_dir(workspace()))
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> Fallible<String> {
    let output = command.output()?;
    if !output.status.success() {
        let (program, errors) = (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
        return Err(format!("{program} failed:\n{errors}").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn copy_all(from: &Path, to: &Path) -> Fallible<()> {
    if !from.is_dir() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_all(&from.join(&name), &to.join(&name))
    })
}
