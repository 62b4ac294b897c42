# Keeps prices on a volume, and publishes them as a mirror.
# Set the image to one of yours that has Offerbook installed, and MIRROR to your bucket.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: offerbook-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: offerbook-refresh
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          # To list this cluster's own nodes too, name a service account that may list nodes
          # and pods instead.
          automountServiceAccountToken: false
          containers:
            - name: refresh
              image: registry.example.com/offerbook:0.1.0
              # One failed cloud must not keep the others from the mirror.
              command:
                - sh
                - -c
                - offerbook refresh --older-than 6h; status=$?; offerbook publish "$MIRROR" && exit $status
              env:
                - {name: OFFERBOOK_HOME, value: /offerbook}
                - {name: MIRROR, value: "s3://example-bucket/prices"}
              envFrom:
                - secretRef: {name: offerbook-credentials, optional: true}
              resources:
                requests: {cpu: "1", memory: 4Gi}
              volumeMounts:
                - {name: home, mountPath: /offerbook}
          volumes:
            - name: home
              persistentVolumeClaim: {claimName: offerbook-home}
