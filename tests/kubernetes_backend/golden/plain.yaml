apiVersion: batch/v1
kind: Job
metadata:
  name: job-controller-00000000-0000-4000-8000-000000000000
  labels:
    job-controller/owner: owner
    job-controller/job: 00000000-0000-4000-8000-000000000000
  annotations:
    job-controller/step: fit (n=2)
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        reana-run-job-workflow-uuid: run-1
        job-controller/owner: owner
        job-controller/job: 00000000-0000-4000-8000-000000000000
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 501
        runAsGroup: 20
        runAsNonRoot: true
      containers:
      - name: job
        image: bash:5
        command:
        - bash
        - -p
        - -c
        - <step.sh>
        - job-controller
        args:
        - /var/reana/users/1/run
        - /var/reana/users/1/run/.job-controller/00000000-0000-4000-8000-000000000000.ticket
        - /var/reana/users/1/run/fit
        - ''
        - echo $$(date) $$$$
        - '022'
        env:
        - name: PRICE
          value: $$5
        - name: REANA_WORKSPACE
          value: /var/reana/users/1/run
        - name: REANA_WORKFLOW_UUID
          value: run-1
        resources: {}
        securityContext:
          allowPrivilegeEscalation: false
        volumeMounts:
        - name: workspace
          mountPath: /var/reana/users/1/run
      volumes:
      - name: workspace
        hostPath:
          path: /var/reana/users/1/run
          type: Directory
