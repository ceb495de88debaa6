# shellcheck shell=bash disable=SC2154
# Kubernetes' part of `boot`. There is no DNS and no routing of Services. Pods reach each other by their addresses.
export KUBECONFIG=$lab/inside.kubeconfig HOME=/tmp

start_control_plane() {
    local common=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
    openssl genrsa -out service-accounts.key 2048
    serve etcd etcd --data-dir=/run/etcd
    # conda-forge's etcd is too old for the watch cache.
    serve api-server kube-apiserver --etcd-servers=http://127.0.0.1:2379 --watch-cache=false --cert-dir=pki \
        --{bind,advertise}-address=198.51.100.1 --token-auth-file=tokens.csv --authorization-mode=RBAC \
        --service-cluster-ip-range=198.51.100.240/28 --service-account-issuer=https://lab.invalid \
        --service-account-{,signing-}key-file=service-accounts.key --kubelet-preferred-address-types=InternalIP
    await kubectl get --raw /readyz
    serve controller-manager kube-controller-manager "${common[@]}" --root-ca-file=pki/apiserver.crt \
        --flex-volume-plugin-dir=/run/flex --node-monitor-period=1s --node-monitor-grace-period=10s
    serve scheduler kube-scheduler "${common[@]}"
}

add_namespace() {
    kubectl create namespace "$1"
    kubectl --namespace "$1" apply --filename role.yaml
    kubectl --namespace "$1" create rolebinding orchestrator --role orchestrator --user alice
    await kubectl --namespace "$1" get serviceaccount default
}

control() {
    local node
    mount --mkdir --bind shared /opt/shared
    mkdir -p /etc/containerd/hosts/{docker.io,"$REGISTRY"}
    printf '%s\n' 'server = "http://login:5000"' '[host."http://login:5000"]' |
        tee /etc/containerd/hosts/{docker.io,"$REGISTRY"}/hosts.toml
    serve registry docker-registry serve boot/registry.yaml
    for node in $NODES; do start_machine "$node"; done
    start_control_plane
    add_namespace lab
    add_namespace baseline
    kubectl label namespace baseline pod-security.kubernetes.io/{enforce,warn}=baseline
    for node in $NODES; do
        await kubectl wait --for=condition=Ready "node/$node"
        kubectl patch node "$node" --subresource=status --patch '{"status": {"capacity": {"nvidia.com/gpu": "8"}}}'
    done
    await kubectl wait --for='jsonpath={.status.allocatable.nvidia\.com/gpu}=8' nodes --all
    rm images.tar
}

# The kubelet would set these for the whole machine, so it is shown files that already hold what it wants.
pretend_kernel_settings() {
    local setting file
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$(mktemp --tmpdir=/run)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
}

# Each of the two nodes gives its pods one half of 203.0.113.0/24.
route_pods() {
    local own=$((($1 - 1) * 128))
    sysctl --write net.ipv4.ip_forward=1
    ip route add "203.0.113.$((128 - own))/25" via "198.51.100.1$((3 - $1))"
    mkdir /run/pod-network
    sed "s|SUBNET|203.0.113.$own/25|" boot/pod-network.json >/run/pod-network/lab.conflist
}

machine() {
    local image
    own "$1" /var/lib /var/log
    hide /run
    mount --make-rshared /
    pretend_kernel_settings
    route_pods "${1#n}"
    containerd --config boot/containerd.toml &
    await test -S /run/containerd/containerd.sock
    ctr --namespace k8s.io images import images.tar
    # A pod that always pulls, as those with the tag `latest` do, finds the same images in the registry.
    if [ "$1" = n1 ]; then
        for image in $IMAGES; do
            ctr --namespace k8s.io images push --plain-http "login:5000/$image" "docker.io/$image" >/dev/null
        done
    fi
    await kubectl get --raw /readyz
    kubelet --config boot/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "198.51.100.1${1#n}" &
}
