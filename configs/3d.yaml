# A 3D network, even on few slices. The plan gives thick slices anisotropic strides.
spatial_dims: 3
