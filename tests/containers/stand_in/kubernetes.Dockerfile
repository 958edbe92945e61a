# A whole Kubernetes cluster of one node: conda-forge's Kubernetes, etcd and CoreDNS, on Debian's containerd.
FROM installers AS conda
RUN $SECRETS --mount=source=conda.lock,target=/lock \
    /installers/online /usr/bin/python3 /installers/install_conda.py /lock /opt/kubernetes

FROM ${BASE}
RUN $ONLINE /installers/online apt-install \
    busybox-static containerd containernetworking-plugins iproute2 iptables mount openssl runc
COPY --from=conda /opt/kubernetes /opt/kubernetes
COPY kubernetes /etc/kubernetes
ENV PATH=/opt/kubernetes/bin:$PATH KUBECONFIG=/etc/kubernetes/kubeconfig.yaml
# overlayfs cannot be stacked on the container's own.
VOLUME /var/lib/containerd /var/lib/kubelet
WORKDIR /etc/kubernetes
ENTRYPOINT ["./start-node"]
