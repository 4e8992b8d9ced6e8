"""What reinproof writes for people and their tools: wording, JUnit, escaping and atomic files."""
