# The kinds that the executor queues, by API group. It may read them everywhere, and change them where a team adopts.
suspend:
  batch: [jobs]
  jobset.x-k8s.io: [jobsets]
  ray.io: [rayjobs]
runPolicy:
  kubeflow.org: [pytorchjobs, tfjobs, jaxjobs, paddlejobs, xgboostjobs, mpijobs]
gate:
  apps: [statefulsets]
