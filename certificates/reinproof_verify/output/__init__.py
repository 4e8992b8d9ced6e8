"""What a verification tells people and their tools. The checker's commands print through it too."""
