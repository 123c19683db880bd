{{ include "qgpu.file" (list . "crds.yaml") }}
