//! Turns each Rust block of `README.md` and `docs/*.md` into a module, for `src/lib.rs` to include.

#[path = "src/page.rs"]
mod page;

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=../../README.md");
    println!("cargo:rerun-if-changed=../../docs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // A wrong or missing page fails the tests, and no other build.
    let modules = modules(&out).unwrap_or_else(|error| format!("compile_error!({:?});", error.to_string()));
    Ok(fs::write(out.join("blocks.rs"), modules)?)
}

fn modules(out: &Path) -> Result<String, Box<dyn Error>> {
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in fs::read_dir("../../docs")? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == "md")));
    }
    pages.sort();
    let mut modules = String::new();
    for path in pages {
        let page = path.file_name().unwrap_or_default().to_string_lossy();
        let blocks = page::rust_blocks(&fs::read_to_string(&path)?).map_err(|why| format!("{page}:{why}"))?;
        for block in blocks {
            let stem = page.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let name = format!("in_{stem}_{}", block.fence_line);
            let file = out.join(format!("{name}.rs"));
            fs::write(&file, block.source())?;
            modules += &format!("mod {name} {{ include!({file:?}); }}\n");
        }
    }
    Ok(modules)
}
