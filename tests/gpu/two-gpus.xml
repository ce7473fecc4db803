<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" allowed_cpuset="0x3" allowed_nodeset="0x1">
    <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-1f]">
      <object type="PCIDev" pci_busid="0000:1a:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
        <object type="OSDev" name="rxe1" osdev_type="3"/>
      </object>
      <object type="PCIDev" pci_busid="0000:1b:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
    </object>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[90-9f]">
      <object type="PCIDev" pci_busid="0000:9a:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
        <object type="OSDev" name="rxe0" osdev_type="3"/>
      </object>
      <object type="PCIDev" pci_busid="0000:9b:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
    </object>
  </object>
</topology>
