#version 450

layout(location = 0) in vec4 particle; // A position, then a velocity.
layout(location = 0) out vec3 color;

void main() {
    gl_Position = vec4(particle.xy, 0.0, 1.0);
    gl_PointSize = 1.0;
    color = mix(vec3(0.15, 0.3, 0.7), vec3(0.7, 0.45, 0.15), smoothstep(0.4, 0.9, length(particle.zw)));
}
