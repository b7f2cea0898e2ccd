//! Follows the pods of this node through the Kubernetes API.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::api::{
    Api, ApiResource, GroupVersionKind, ListParams, NotUsed, Object, ObjectMeta, WatchEvent,
    WatchParams,
};
use serde::Deserialize;
use tokio::time::timeout;
use tokio_stream::StreamExt;

use crate::aggregate::{Pod, Pods};
use crate::back_off::BackOff;
use crate::profile::{Labels, key};

const OPT_OUT: &str = "inflight/profile";
/// A static pod's cgroup has this in place of the UID.
const MIRROR: &str = "kubernetes.io/config.mirror";
/// After a watch of this length, the next failure is taken as the first.
const STEADY: Duration = Duration::from_secs(60);
/// The server ends each watch before this, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(320);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// With none, there are no pods.
    pub node: Option<String>,
    pub pod_labels: Vec<String>,
}

/// Only what is needed of a pod is parsed.
type Listed = Object<NotUsed, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    name: String,
    #[serde(rename = "containerID")]
    id: Option<String>,
}

fn entry<'a>(map: &'a Option<BTreeMap<String, String>>, key: &str) -> Option<&'a str> {
    map.as_ref()?.get(key).map(String::as_str)
}

/// Its kind and name. The owners of owners are told from the names that they give, since the daemon
/// may read only pods.
fn workload(pod: &ObjectMeta) -> Option<(&str, &str)> {
    let owner = pod.owner_references.as_ref()?.iter().find(|it| it.controller == Some(true))?;
    let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
    Some(match &*owner.kind {
        "Node" => return None,
        "ReplicaSet" if entry(&pod.labels, "pod-template-hash") == Some(suffix) => {
            ("Deployment", stem)
        }
        // The minutes since 1970.
        "Job" if suffix.len() == 8 && suffix.parse::<u32>().is_ok() => ("CronJob", stem),
        kind => (kind, &owner.name),
    })
}

impl Kubernetes {
    fn put(&self, pods: &Pods, Listed { metadata, status, .. }: Listed, is_gone: bool) {
        let (kind, owner) = workload(&metadata).unwrap_or_default();
        let chosen = self.pod_labels.iter().filter_map(|it| {
            Some((format!("{}{}", key::OF_POD, key::plain(it)), entry(&metadata.labels, it)?))
        });
        let chosen: Vec<_> = chosen.collect();
        let own = [
            (key::NAMESPACE, metadata.namespace.as_deref().unwrap_or_default()),
            (key::POD, metadata.name.as_deref().unwrap_or_default()),
            (key::WORKLOAD, owner),
            (key::WORKLOAD_KIND, kind),
        ];
        let status = status.unwrap_or_default();
        let containers = [
            status.container_statuses,
            status.init_container_statuses,
            status.ephemeral_container_statuses,
        ];
        let containers = containers
            .into_iter()
            .flatten()
            .filter_map(|it| Some((it.id?.rsplit('/').next()?.to_owned(), it.name)));
        let pod = Pod {
            labels: Labels::join(own.into_iter().chain(chosen.iter().map(|it| (&*it.0, it.1)))),
            containers: containers.collect(),
            is_opted_out: entry(&metadata.annotations, OPT_OUT)
                .is_some_and(|it| it.trim().eq_ignore_ascii_case("false")),
        };
        let uid = entry(&metadata.annotations, MIRROR)
            .filter(|it| it.len() == 32)
            .or(metadata.uid.as_deref());
        pods.put(uid.unwrap_or_default().to_owned(), pod, is_gone);
    }

    async fn list_and_watch(&self, node: &str, pods: &Pods) -> Result<Infallible> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
        let api = Api::<Listed>::all_with(kube::Client::try_default().await?, &resource);
        let of_node = format!("spec.nodeName={node}");
        let list = timeout(STEADY, api.list(&ListParams::default().fields(&of_node).match_any()))
            .await??;
        let mut version = list.metadata.resource_version.unwrap_or_default();
        pods.mark_all_gone();
        list.items.into_iter().for_each(|it| self.put(pods, it, false));
        pods.set_problem(None);
        loop {
            let mut events = pin!(
                timeout(STEADY, api.watch(&WatchParams::default().fields(&of_node), &version))
                    .await??
            );
            while let Some(event) = timeout(SILENCE, events.try_next()).await?? {
                let (pod, is_gone) = match event {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, false),
                    WatchEvent::Deleted(pod) => (pod, true),
                    WatchEvent::Bookmark(mark) => {
                        version = mark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => bail!("{}", status.message),
                };
                version = pod.metadata.resource_version.clone().unwrap_or(version);
                self.put(pods, pod, is_gone);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Keeps `pods` current until it is dropped. Through an outage, they stay as they were.
    pub async fn follow(self, pods: Arc<Pods>) {
        pods.set_node(self.node.clone());
        let (Some(node), mut back_off) = (&self.node, BackOff::default()) else { return };
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_watch(node, &pods).await;
            let problem = format!("cannot watch the pods of this node: {error:#}");
            if pods.problem().is_none() {
                log::warn!("{problem}");
            }
            pods.set_problem(Some(problem));
            if began.elapsed() > STEADY {
                back_off = BackOff::default();
            }
            tokio::time::sleep(back_off.next()).await;
        }
    }
}
