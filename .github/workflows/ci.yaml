name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The real-node tests install Debian's containerd, which conflicts with the one that Docker brings.
      - run: sudo apt-get remove --yes containerd.io moby-containerd || true
      - run: sudo env "PATH=$PATH" bash .ci/run

  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
    runs-on: ubuntu-22.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the chart's version
        run: 'grep --fixed-strings --line-regexp "version: ${GITHUB_REF_NAME#v}" charts/qgpu/Chart.yaml'
      - uses: azure/setup-helm@v4
      - name: Publish the image, and the chart that points at it
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          home=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --tag "$home/qgpu:$version" .
          docker push "$home/qgpu:$version"
          sed --in-place "s|^  repository: qgpu$|  repository: $home/qgpu|" charts/qgpu/values.yaml
          helm package charts/qgpu
          helm push "qgpu-$version.tgz" "oci://$home/charts"
