{{ include "qgpu.file" (list . "admission-policies.yaml") }}
