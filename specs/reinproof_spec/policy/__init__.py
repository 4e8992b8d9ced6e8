"""What a policy's stages do."""
