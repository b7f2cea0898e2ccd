//! The plain Kubernetes manifests, which are rendered from the Helm chart.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::runtimes;
use crate::workspace::Workspace;

const CHART: &str = "deploy/kubernetes/chart";
const MANIFESTS: &str = "deploy/kubernetes/inflight.yaml";

pub fn helm(ws: &Workspace) -> Result<PathBuf> {
    runtimes::install(ws, "kubernetes-helm=4").map(|[_, bin]| bin.join("helm"))
}

fn rendered(ws: &Workspace) -> Result<String> {
    let helm = helm(ws)?;
    let text = cmd!(ws.sh, "{helm} template inflight {CHART} --namespace inflight").read()?;
    Ok(format!("# Rendered from the chart by `cargo xtask manifests`.\n{}\n", text.trim_end()))
}

pub fn write(ws: &Workspace) -> Result<()> {
    Ok(ws.sh.write_file(MANIFESTS, rendered(ws)?)?)
}

pub fn lint(ws: &Workspace) -> Result<()> {
    let helm = helm(ws)?;
    cmd!(ws.sh, "{helm} lint --strict --quiet {CHART}").run()?;
    ensure!(
        ws.sh.read_file(MANIFESTS)? == rendered(ws)?,
        "{MANIFESTS} is stale: run `cargo xtask manifests`"
    );
    Ok(())
}
