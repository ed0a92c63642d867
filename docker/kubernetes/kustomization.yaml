apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - registry.yaml
  - registry-owner.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  # Set newName to where you pushed the image.
  - name: radvqa
    newTag: 0.2.0
