# Once a person has approved it, this commit's images get the tags that users pull.
set -e
repository=registry.example.com/miniserve
for variant in cu129 cpu avx2; do
  docker buildx imagetools create --tag "$repository:latest-$variant" \
    "$repository:$(git rev-parse HEAD)-$variant"
done
