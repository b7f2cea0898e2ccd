use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=inflight");
    let descriptors = protox::compile(["inflight/v1/profiler.proto"], ["."])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    tonic_prost_build::configure().btree_map(".").compile_fds(descriptors.clone())?;
    // Reflection keeps these in memory, where the comments would take most of the room.
    let mut descriptors = descriptors;
    descriptors.file.iter_mut().for_each(|file| file.source_code_info = None);
    Ok(std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?)
}
