# Four ranks as a Kubernetes Indexed Job. It has not been run on a cluster.
#   kubectl create secret generic hello-key --from-file=key=<(weft keygen)
#   kubectl apply -f indexed-job.yaml
apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  clusterIP: None # gives each pod the name hello-INDEX.ranks
  publishNotReadyAddresses: true
  selector:
    job-name: hello
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4 # all ranks must run at once
  backoffLimit: 0
  template:
    spec:
      subdomain: ranks
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: rank
          image: registry.example.com/hello:1.0
          command: [/usr/local/bin/hello]
          env:
            - name: WEFT_SIZE
              value: "4"
            - name: WEFT_RENDEZVOUS
              value: hello-0.ranks:7100
            - name: WEFT_JOIN_TIMEOUT
              value: 10min # pods may wait for a node or for the image
            - name: WEFT_KEY
              valueFrom:
                secretKeyRef: {name: hello-key, key: key}
