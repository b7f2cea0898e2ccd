use std::path::PathBuf;

use prost::Message;

/// The messages that clients print as JSON, and their fields that are times.
const PRINTED: &str = "Weight Coverage Cost Share Change Series GetTopResponse GetCallersResponse \
    GetDiffResponse GetTimelineResponse ListLabelNamesResponse ListLabelValuesResponse \
    GetCapabilitiesResponse Marker GetStatusResponse Export Runtime SampleCounts Usage";
const TIMES: &str = "Coverage.start Coverage.end GetTimelineResponse.start \
    Export.sent_until Marker.start Marker.end GetStatusResponse.started GetStatusResponse.history_since";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=inflight");
    let descriptors = protox::compile(["inflight/v1/profiler.proto"], ["."])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .field_attribute("Cost.self", r#"#[serde(rename = "self")]"#);
    for message in PRINTED.split_whitespace() {
        let path = format!(".inflight.v1.{message}");
        builder = builder.message_attribute(path, "#[derive(serde::Serialize)]");
    }
    for field in TIMES.split_whitespace() {
        builder = builder.field_attribute(field, r#"#[serde(serialize_with = "crate::rfc_3339")]"#);
    }
    builder.compile_fds(descriptors.clone())?;
    // Reflection keeps these in memory, where the comments would take most of the room.
    let mut descriptors = descriptors;
    descriptors.file.iter_mut().for_each(|file| file.source_code_info = None);
    Ok(std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?)
}
