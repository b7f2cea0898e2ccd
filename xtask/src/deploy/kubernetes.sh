# shellcheck shell=bash
# The chart on a cluster of one node, with a real control plane, kubelet and containerd.
export PATH=$PWD:$PATH KUBECONFIG=$PWD/admin.conf HOME=/root
report() {
    set +e
    kubectl get events -A | tail -n 15
    kubectl -n inflight logs ds/inflight
    for unit in kubelet kube-controller-manager kube-scheduler; do journalctl -n 8 -o cat -u $unit | cat; done
    exit 1
}
trap '(($? == 0)) || report' EXIT
start() { systemd-run --quiet --unit "$1" --working-directory "$PWD" -p Restart=always "$PWD/$1" "${@:2}"; }
# As the docs have it.
inflight() { kubectl -n inflight exec ds/inflight -- inflight "$@"; }
image=$(sed -n 's/.*image: "\(.*\)"/\1/p' kubernetes/inflight.yaml)
api=10.0.0.1

step "a cluster"
sysctl kernel.perf_event_paranoid=2
ip address add "$api/32" dev lo
certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2>/dev/null; }
certify -subj /CN=cluster -keyout key.pem -out ca.pem
certify -subj /CN=api -keyout api.key -out api.pem -CA ca.pem -CAkey key.pem \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$api"
echo 'token-of-the-test,admin,admin,system:masters' >tokens.csv
cat >admin.conf <<END
clusters: [{name: a, cluster: {server: "https://$api", certificate-authority: ca.pem}}]
users: [{name: a, user: {token: token-of-the-test}}]
contexts: [{name: a, context: {cluster: a, user: a}}]
current-context: a
END
cat >kubelet.yaml <<END
---
{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1, cgroupDriver: systemd,
 address: $api, resolvConf: "", makeIPTablesUtilChains: false, runtimeRequestTimeout: 5m,
 evictionHard: {memory.available: 1Mi},
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}}
END
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
# With no registry, the sandbox is a program that only waits.
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/waiter:1"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
tar cf layer.tar brief waiter
printf '{"architecture":"amd64","os":"linux","config":{"Entrypoint":["/waiter"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(sha256sum <layer.tar | cut -c-64)" >config.json
echo '[{"Config":"config.json","RepoTags":["localhost/waiter:1"],"Layers":["layer.tar"]}]' >manifest.json
tar cf waiter.tar manifest.json config.json layer.tar
start_api() {
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $api --secure-port 443 \
        --advertise-address $api --tls-cert-file api.pem --tls-private-key-file api.key \
        --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
        --service-account-key-file ca.pem --service-account-signing-key-file key.pem \
        --service-account-issuer "https://$api" --kubelet-preferred-address-types InternalIP
    eventually kubectl get --raw /readyz
}
systemctl restart containerd
for archive in inflight-*.oci.tar waiter.tar; do ctr -n k8s.io images import "$archive"; done
start_api
start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file ca.pem \
    --controllers daemonset,deployment,replicaset,serviceaccount,root-ca-cert-publisher
start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
start kubelet --kubeconfig admin.conf --config kubelet.yaml --hostname-override node-1 --node-ip $api
eventually kubectl wait --timeout 9s --for condition=Ready node/node-1

step "install $image"
kubectl create namespace inflight
kubectl label namespace inflight pod-security.kubernetes.io/enforce=privileged
kubectl apply --dry-run=server -f kubernetes/inflight.yaml
helm install inflight kubernetes/chart --namespace inflight
kubectl -n inflight rollout status --timeout 3m ds/inflight
inflight health
expect no kubectl auth can-i list secrets --as system:serviceaccount:inflight:inflight

step "labels, of a pod that lives two seconds too"
kubectl apply -f - <<END
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: shop}, spec: {selector: {matchLabels: {a: b}},
 template: {metadata: {labels: {a: b, app.kubernetes.io/version: v2}}, spec: {tolerations: [{operator: Exists}],
 containers: [{name: cart, image: "localhost/waiter:1", command: [/brief, "9000000"], resources: {limits: {cpu: 200m}}}]}}}}
END
run() { kubectl run "$1" --image localhost/waiter:1 --restart Never --overrides '{"spec":{"nodeName":"node-1"}}' "${@:2}" --command -- /brief 2000; }
run short
run private --annotations inflight/profile=false
kubectl wait --timeout 5m --for jsonpath=.status.phase=Succeeded pod/short pod/private
kubectl delete pod short private
keys=node,namespace,workload_kind,workload,container_name,label_app_kubernetes_io_version
eventually expect 'node-1;default;Deployment;shop;cart;v2;_start;' inflight query -g $keys -l process=brief -o -
expect 'main;brief_work' inflight query -l pod=short -l container_name=short -o -
inflight labels pod | tee pods
[[ $(<pods) != *private* ]]
inflight top --by pod -l process=brief | tee pods
[[ $(<pods) != *none* ]]

step "an outage of the API"
inflight mark outage
systemctl kill -s KILL kube-apiserver
systemctl stop kube-apiserver || true
systemctl reset-failed
sleep 20
until=$(date -u +%FT%TZ)
start_api
eventually expect 'main;brief_work' inflight query --since @outage --until "$until" -l workload=shop -o -
expect 'cannot watch the pods' kubectl -n inflight logs ds/inflight
inflight status
