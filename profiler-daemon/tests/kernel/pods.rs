//! Labels from the Kubernetes API, against a mock. `cargo xtask deploy` has a real cluster.

use std::sync::{Arc, Mutex};

use axum::extract::RawQuery;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::fixtures::portable;
use crate::harness::*;
use crate::mock;

fn uid(digit: char) -> String {
    "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx".replace('x', &digit.to_string())
}

fn container(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn pod(name: &str, digit: char, annotations: Value) -> Value {
    json!({
        "metadata": {
            "name": name, "namespace": "shop", "uid": uid(digit), "resourceVersion": "2", "annotations": annotations,
            "labels": { "pod-template-hash": "5d9", "app.kubernetes.io/version": "v2", "other": "x" },
            "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "cart-5d9", "uid": "1", "controller": true }],
        },
        "spec": {},
        "status": { "containerStatuses": [{ "name": "server", "containerID": format!("containerd://{}", container(digit)) }] },
    })
}

/// In a cgroup such as the kubelet makes.
fn run_in_pod(digit: char, program: &str) {
    let (pod, id) = (format!("cgroups/kubepods-test/pod{}", uid(digit)), container(digit));
    sh(&format!(
        "mkdir -p {pod}/{id}; sh -c 'echo 0 >{pod}/{id}/cgroup.procs; exec {} 200'; rmdir {pod}/{id} {pod} cgroups/kubepods-test",
        portable(program)
    ));
}

#[test]
fn pods_label_their_samples_when_gone_and_through_an_outage_unless_they_opt_out() {
    isolated(|| {
        let (events, listed) = (
            Arc::new(Mutex::new(Some(String::new()))),
            pod("private", 'b', json!({ "inflight/profile": "false" })),
        );
        let pending = events.clone();
        let answer = async move |RawQuery(query): RawQuery| {
            let query = query.unwrap();
            assert!(query.contains("spec.nodeName%3Dnode-1"));
            let list =
                json!({ "metadata": { "resourceVersion": "1" }, "items": [listed] }).to_string();
            let events = pending.lock().unwrap().as_mut().map(std::mem::take);
            events
                .map(|it| if query.contains("watch=true") { it } else { list })
                .ok_or(StatusCode::FORBIDDEN)
        };
        let url =
            mock::serve(axum::Router::new().route("/api/v1/pods", axum::routing::get(answer)));
        write("kube", &json!({ "clusters": [{ "name": "a", "cluster": { "server": url } }], "contexts": [{ "name": "a", "context": { "cluster": "a" } }], "current-context": "a" }).to_string());
        write("c.toml", "[kubernetes]\npod_labels = ['app.kubernetes.io/version']");
        sh("mkdir cgroups; mount -t cgroup2 none cgroups");
        let daemon = Daemon::start_with(
            "env -i KUBECONFIG=kube INFLIGHT_DATA_DIR=history",
            "-F 997 --node node-1 --config c.toml",
        );

        run_in_pod('a', "first");
        run_in_pod('b', "second");
        *events.lock().unwrap() = Some(format!(
            "{}\n",
            json!({ "type": "DELETED", "object": pod("cart-5d9-x", 'a', json!({})) })
        ));
        let keys = "node,namespace,pod,container_name,workload_kind,workload,label_app_kubernetes_io_version";
        let labelled = || {
            daemon
                .query(&format!("-g {keys}"))
                .count("node-1;shop;cart-5d9-x;server;Deployment;cart;v2;*;first_work;*")
        };
        assert!(labelled() > 170);
        assert_eq!(daemon.query("").count("*;second_work;*"), 0);
        assert!(
            !sh("inflight labels").contains("other")
                && !try_sh("grep -r second_work history").status.success()
        );

        *events.lock().unwrap() = None;
        wait_until(|| daemon.status()["problems"].to_string().contains("cannot watch"));
        run_in_pod('a', "first");
        assert!(labelled() > 340);
        sh("umount cgroups");
    });
}
