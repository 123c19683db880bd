{{ include "qgpu.file" (list . "rbac.yaml") }}
