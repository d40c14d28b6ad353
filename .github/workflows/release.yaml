name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

# Two runs for one version must not race for its tags.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

# The jobs are apart so that a failed one can be run again. `make publish` refuses a version that it has finished.
jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    outputs:
      references: ${{ steps.publish.outputs.references }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        run: |
          if ! grep -qxF "__version__ = \"${GITHUB_REF_NAME#v}\"" operator/gpurdma/__init__.py; then
            echo "::error::The tag $GITHUB_REF_NAME is not the version in operator/gpurdma/__init__.py."
            exit 1
          fi
      - name: Install buildah, and the emulator for arm64
        run: sudo apt-get update && sudo apt-get install -y buildah qemu-user-static python3-venv
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Publish
        id: publish
        run: |
          make venv
          make --silent publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >"$RUNNER_TEMP/references"
          echo "references=$(paste -s -d ' ' "$RUNNER_TEMP/references")" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  release:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
      # cosign signs with this workflow's identity, so there is no key to keep.
      id-token: write
    env:
      REFERENCES: ${{ needs.publish.outputs.references }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: sigstore/cosign-installer@v4.0.0
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Sign the images, the chart and the checksums
        run: |
          for reference in $REFERENCES; do
            cosign sign --yes --recursive "$reference"
          done
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
      - name: Attach the files to the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null; then
            gh release upload --clobber "$GITHUB_REF_NAME" dist/*
          else
            tr ' ' '\n' <<<"$REFERENCES" | sed 's/^/    /' >notes.md
            gh release create --verify-tag --notes-file notes.md "$GITHUB_REF_NAME" dist/*
          fi
