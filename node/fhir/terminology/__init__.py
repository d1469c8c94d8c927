"""What the codes and names of diagnoses, observations, procedures and drugs mean."""
