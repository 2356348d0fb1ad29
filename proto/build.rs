//! Compiles the `.proto` files in Rust, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["tutti/v1/coordinator.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    // `src/secret.rs` gives these a `Debug` that leaves out their secret.
    let secretive = [".tutti.v1.Begun", ".tutti.v1.CommitRequest", ".tutti.v1.RollbackRequest"];
    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names().bytes(["payload"]);
    let services = tonic_prost_build::configure().build_transport(false).codec_path("crate::codec::Codec");
    services.skip_debug(secretive).compile_fds_with_config(descriptors, messages)?;
    Ok(())
}
