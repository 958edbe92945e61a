apiVersion: v1
kind: PersistentVolume
metadata: {name: results}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 10Gi}, hostPath: {path: /claim}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: results}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 10Gi}}, volumeName: results}
