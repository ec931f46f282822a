#!/usr/bin/env bash
# Builds the CPU image and runs the terrain example in it, as the image's user.
#
#   docker/check_image.sh [OPTIONS FOR buildah build]
#
# Needs root, buildah and debootstrap, but no Docker engine and no registry: the base is a minimal
# Debian, made on the spot unless ROOTFS names the folder of one.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod go+x "$work" # The image's user has to reach its root folder.
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/images" --runroot "$work/state")

if [[ -z ${ROOTFS:-} ]]; then
    ROOTFS=$work/debian
    debootstrap --variant=minbase bookworm "$ROOTFS"
fi
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$ROOTFS" /
"${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
"${buildah[@]}" commit --quiet --rm "$base" localhost/base

"${buildah[@]}" build --pull-never --build-arg BASE=localhost/base \
    --file docker/cpu.Dockerfile --tag localhost/mpishard "$@" .

container=$("${buildah[@]}" from --pull-never localhost/mpishard)
read -ra demo < <("${buildah[@]}" inspect --format '{{range .OCIv1.Config.Cmd}}{{.}} {{end}}{{println}}' "$container")
user=$("${buildah[@]}" run "$container" -- id -un)
[[ $user == mpishard ]]
"${buildah[@]}" run "$container" -- timeout -k 5 120 "${demo[@]}"
echo "The demo ran in the image, as the user $user."
