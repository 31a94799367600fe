apiVersion: batch/v1
kind: Job
metadata:
  name: reana-run-job-00000000-0000-4000-8000-000000000000
  labels:
    job-controller/owner: owner
    job-controller/job: 00000000-0000-4000-8000-000000000000
    kueue.x-k8s.io/queue-name: local-queue-job
  annotations:
    job-controller/step: fit (n=2)
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        user-uuid: someone
        reana-run-job-workflow-uuid: run-1
        job-controller/owner: owner
        job-controller/job: 00000000-0000-4000-8000-000000000000
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 1234
        runAsGroup: 0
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
        - name: CERN_KEYTAB
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-bf568ba2bae27186
        - name: CERN_USER
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-979e29099ab7f507
        - name: RUCIO_USERNAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-74f446eded7de967
        - name: VOMSPROXY_FILE
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-ac7c6891f541b50c
        - name: VONAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-3822d2029ee58c93
        - name: DASK_SCHEDULER_URI
          value: tcp://scheduler.invalid:8786
        - name: KRB5CCNAME
          value: /krb5_cache/krb5_1234
        - name: X509_USER_PROXY
          value: /vomsproxy_cache/x509up_proxy
        - name: RUCIO_CONFIG
          value: /rucio_cache/rucio.cfg
        - name: PRICE
          value: $$5
        - name: REANA_WORKSPACE
          value: /var/reana/users/1/run
        - name: REANA_WORKFLOW_UUID
          value: run-1
        resources:
          requests:
            cpu: '0.5'
            memory: 500k
          limits:
            memory: 4Gi
            cpu: '2'
        securityContext:
          allowPrivilegeEscalation: false
        volumeMounts:
        - name: workspace
          mountPath: /var/reana/users/1/run
          subPath: users/1/run
        - name: host-0
          mountPath: /data
          readOnly: false
        - name: eos
          mountPath: /eos
          mountPropagation: HostToContainer
        - name: cvmfs
          mountPath: /cvmfs/atlas.cern.ch
          subPath: atlas.cern.ch
          readOnly: true
          mountPropagation: HostToContainer
        - name: cvmfs
          mountPath: /cvmfs/sft.cern.ch
          subPath: sft.cern.ch
          readOnly: true
          mountPropagation: HostToContainer
        - name: secrets
          mountPath: /etc/reana/secrets
          readOnly: true
        - name: krb5-cache
          mountPath: /krb5_cache
        - name: krb5-conf
          mountPath: /etc/krb5.conf
          subPath: krb5.conf
        - name: voms-proxy-cache
          mountPath: /vomsproxy_cache
        - name: rucio-cache
          mountPath: /rucio_cache
      volumes:
      - name: workspace
        persistentVolumeClaim:
          claimName: shared
      - name: host-0
        hostPath:
          path: /mnt/data
      - name: eos
        hostPath:
          path: /var/eos
      - name: cvmfs
        persistentVolumeClaim:
          claimName: cvmfs
          readOnly: true
      - name: secrets
        secret:
          secretName: reana-run-job-00000000-0000-4000-8000-000000000000
          items:
          - key: file-316da4a909edd518
            path: keytab
          - key: file-1241936d4dd3aad6
            path: proxy
          defaultMode: 292
      - name: krb5-cache
        emptyDir: {}
      - name: krb5-conf
        configMap:
          name: krb5-conf
      - name: voms-proxy-cache
        emptyDir: {}
      - name: rucio-cache
        emptyDir: {}
      initContainers:
      - name: krb5-init
        image: docker.io/reanahub/reana-auth-krb5:1.0.3
        command:
        - bash
        - -c
        - <kerberos.sh>
        - krb5-init
        - CERN.CH
        - once
        env:
        - name: CERN_KEYTAB
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-bf568ba2bae27186
        - name: CERN_USER
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-979e29099ab7f507
        - name: RUCIO_USERNAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-74f446eded7de967
        - name: VOMSPROXY_FILE
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-ac7c6891f541b50c
        - name: VONAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-3822d2029ee58c93
        - name: KRB5CCNAME
          value: /krb5_cache/krb5_1234
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: secrets
          mountPath: /etc/reana/secrets
          readOnly: true
        - name: krb5-cache
          mountPath: /krb5_cache
        - name: krb5-conf
          mountPath: /etc/krb5.conf
          subPath: krb5.conf
      - name: krb5-renew
        image: docker.io/reanahub/reana-auth-krb5:1.0.3
        command:
        - bash
        - -c
        - <kerberos.sh>
        - krb5-renew
        - CERN.CH
        - renew
        env:
        - name: CERN_KEYTAB
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-bf568ba2bae27186
        - name: CERN_USER
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-979e29099ab7f507
        - name: RUCIO_USERNAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-74f446eded7de967
        - name: VOMSPROXY_FILE
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-ac7c6891f541b50c
        - name: VONAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-3822d2029ee58c93
        - name: KRB5CCNAME
          value: /krb5_cache/krb5_1234
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: secrets
          mountPath: /etc/reana/secrets
          readOnly: true
        - name: krb5-cache
          mountPath: /krb5_cache
        - name: krb5-conf
          mountPath: /etc/krb5.conf
          subPath: krb5.conf
        restartPolicy: Always
      - name: voms-proxy
        image: docker.io/reanahub/reana-auth-vomsproxy:1.3.1
        command:
        - bash
        - -c
        - <voms_proxy.sh>
        - voms-proxy
        env:
        - name: CERN_KEYTAB
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-bf568ba2bae27186
        - name: CERN_USER
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-979e29099ab7f507
        - name: RUCIO_USERNAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-74f446eded7de967
        - name: VOMSPROXY_FILE
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-ac7c6891f541b50c
        - name: VONAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-3822d2029ee58c93
        - name: X509_USER_PROXY
          value: /vomsproxy_cache/x509up_proxy
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: secrets
          mountPath: /etc/reana/secrets
          readOnly: true
        - name: voms-proxy-cache
          mountPath: /vomsproxy_cache
      - name: reana-auth-rucio
        image: docker.io/reanahub/reana-auth-rucio:1.1.1
        command:
        - bash
        - -c
        - <rucio.sh>
        - reana-auth-rucio
        env:
        - name: CERN_KEYTAB
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-bf568ba2bae27186
        - name: CERN_USER
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-979e29099ab7f507
        - name: RUCIO_USERNAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-74f446eded7de967
        - name: VOMSPROXY_FILE
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-ac7c6891f541b50c
        - name: VONAME
          valueFrom:
            secretKeyRef:
              name: reana-run-job-00000000-0000-4000-8000-000000000000
              key: env-3822d2029ee58c93
        - name: RUCIO_CONFIG
          value: /rucio_cache/rucio.cfg
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: secrets
          mountPath: /etc/reana/secrets
          readOnly: true
        - name: rucio-cache
          mountPath: /rucio_cache
      activeDeadlineSeconds: 3600
      nodeSelector:
        pool: jobs
      imagePullSecrets:
      - name: registry
