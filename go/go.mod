module sinter

go 1.22
