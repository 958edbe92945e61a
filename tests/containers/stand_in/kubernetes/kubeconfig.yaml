apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://10.244.0.1:6443", certificate-authority: cert.pem}}]
users: [{name: admin, user: {client-certificate: cert.pem, client-key: key.pem}}]
