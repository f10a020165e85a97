# Two workers with EFA on EKS, under Kubeflow's MPI Operator. It has not been run on a cluster.
#
# The cluster needs the EFA device plugin, nodes in one availability zone, and a security group that
# allows all traffic to and from itself. The nodes' container runtime must allow unlimited locked
# memory. The image needs weft with its ofi and pmix modules, libfabric, Open MPI, OpenSSH, and a
# user mpiuser (1000) whose ssh and sshd are set up for an unprivileged port, as in the operator's
# own base image.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: hello
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady # only then do the workers' names resolve
  sshAuthMountPath: /home/mpiuser/.ssh
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: registry.example.com/hello:1.0
              securityContext: {runAsNonRoot: true, runAsUser: 1000}
              env:
                - name: WEFT_PROVIDERS
                  value: shm,ofi # an unusable card is an error, not a slow job over TCP
              command: [sh, -ec]
              args:
                - |
                  # First, whether each worker can open its card and reach the others by it. If
                  # not, this says why and what to do, and fails.
                  mpirun --map-by ppr:1:node -x WEFT_PROVIDERS weft doctor --ranks-per-host 8
                  mpirun -x WEFT_PROVIDERS /usr/local/bin/hello
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: registry.example.com/hello:1.0
              securityContext: {runAsNonRoot: true, runAsUser: 1000}
              command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
              resources:
                limits:
                  vpc.amazonaws.com/efa: 1
                  hugepages-2Mi: 1Gi # for libfabric's buffers
                  memory: 16Gi
