//! As much of the Kubernetes API as lists a full node's pods, which then never change.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use serde_json::{Value, json};

/// The kubelet's limit.
const PODS: u32 = 110;
const CONFIG: &str = "kubeconfig";

fn pod(number: u32) -> Value {
    let container =
        json!({ "name": "server", "containerID": format!("containerd://{number:064x}") });
    let labels = json!({ "app.kubernetes.io/name": "shop", "pod-template-hash": "5d9" });
    let metadata = json!({ "name": format!("shop-{number}"), "namespace": "shop", "uid": format!("{number:036}"), "labels": labels });
    // A real one has as much that is not needed.
    json!({ "metadata": metadata, "spec": { "rest": "x".repeat(6000) }, "status": { "containerStatuses": [container] } })
}

fn serve(stream: &TcpStream) -> io::Result<()> {
    let (mut out, mut is_watch) = (stream, false);
    for line in BufReader::new(stream).lines() {
        let line = line?;
        is_watch |= line.contains("watch=true");
        if line.is_empty() && is_watch {
            out.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        } else if line.is_empty() {
            let list = json!({ "metadata": { "resourceVersion": "1" }, "items": (0..PODS).map(pod).collect::<Value>() }).to_string();
            write!(out, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{list}", list.len())?;
        }
    }
    Ok(())
}

/// Serves until the process exits, and gives the file that leads to it.
pub fn start() -> io::Result<&'static str> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let cluster = json!({ "name": "a", "cluster": { "server": format!("http://{}", listener.local_addr()?) } });
    let config = json!({ "clusters": [cluster], "contexts": [{ "name": "a", "context": { "cluster": "a" } }], "current-context": "a" });
    std::fs::write(CONFIG, config.to_string())?;
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| _ = std::thread::spawn(move || serve(&it)))
    });
    Ok(CONFIG)
}
